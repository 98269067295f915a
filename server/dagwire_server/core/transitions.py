"""The statuses of runs and nodes, and the one table of which event may follow which status."""

from collections.abc import Set
from typing import Final, TypeAlias

from dagwire.v1 import engine_pb2

PENDING: Final = engine_pb2.NODE_STATUS_PENDING
RUNNING: Final = engine_pb2.NODE_STATUS_RUNNING
WAITING: Final = engine_pb2.NODE_STATUS_WAITING
COMPLETED: Final = engine_pb2.NODE_STATUS_COMPLETED
FAILED: Final = engine_pb2.NODE_STATUS_FAILED
SKIPPED: Final = engine_pb2.NODE_STATUS_SKIPPED
CANCELLED: Final = engine_pb2.NODE_STATUS_CANCELLED
SETTLED: Final = frozenset({COMPLETED, FAILED, SKIPPED, CANCELLED})

RUN_RUNNING: Final = engine_pb2.RUN_STATUS_RUNNING
RUN_WAITING: Final = engine_pb2.RUN_STATUS_WAITING
RUN_PAUSED: Final = engine_pb2.RUN_STATUS_PAUSED
RUN_COMPLETED: Final = engine_pb2.RUN_STATUS_COMPLETED
RUN_FAILED: Final = engine_pb2.RUN_STATUS_FAILED
RUN_CANCELLED: Final = engine_pb2.RUN_STATUS_CANCELLED
RUN_ENDED: Final = frozenset({RUN_COMPLETED, RUN_FAILED, RUN_CANCELLED})
RUN_UNENDED: Final = frozenset({RUN_RUNNING, RUN_WAITING, RUN_PAUSED})

NodeStatus: TypeAlias = engine_pb2.NodeStatus.ValueType
RunStatus: TypeAlias = engine_pb2.RunStatus.ValueType

NODE_STATUS_NAMES: Final = {
    number: name.removeprefix("NODE_STATUS_").lower()
    for name, number in engine_pb2.NodeStatus.items()
}
RUN_STATUS_NAMES: Final = {
    number: name.removeprefix("RUN_STATUS_").lower()
    for name, number in engine_pb2.RunStatus.items()
}

# event: (the statuses that it may follow, the status that it leaves)
NODE_TRANSITIONS: Final[dict[str, tuple[Set[NodeStatus], NodeStatus]]] = {
    "node_started": ({PENDING, WAITING}, RUNNING),  # A timer or a parent is left WAITING.
    "node_queued": ({PENDING, WAITING}, PENDING),  # One that waits for a retry stays WAITING.
    "node_progress": ({RUNNING}, RUNNING),
    "node_output": ({RUNNING}, RUNNING),
    "graph_extended": ({RUNNING, WAITING}, WAITING),
    "workflow_stopping": ({WAITING}, WAITING),
    "node_retrying": ({RUNNING, WAITING}, WAITING),
    "human_approval_request": ({RUNNING}, WAITING),
    "human_approval_response": ({RUNNING, WAITING}, RUNNING),
    "node_completed": ({PENDING, RUNNING, WAITING}, COMPLETED),  # From PENDING only if supplied.
    "node_failed": ({PENDING, RUNNING, WAITING}, FAILED),
    "node_skipped": ({PENDING}, SKIPPED),
    "node_cancelled": ({PENDING, RUNNING, WAITING}, CANCELLED),
    "node_reset": (SETTLED, PENDING),
}
RUN_TRANSITIONS: Final[dict[str, tuple[Set[RunStatus], RunStatus]]] = {
    "workflow_started": ({engine_pb2.RUN_STATUS_UNSPECIFIED}, RUN_RUNNING),
    "workflow_paused": ({RUN_RUNNING, RUN_WAITING}, RUN_PAUSED),  # WAITING unless requested.
    "workflow_resumed": ({RUN_WAITING, RUN_PAUSED}, RUN_RUNNING),
    "workflow_stopping": ({RUN_RUNNING, RUN_PAUSED}, RUN_RUNNING),  # A paused run stays paused.
    "graph_extended": ({RUN_RUNNING, RUN_PAUSED}, RUN_RUNNING),  # Here too.
    "workflow_completed": (RUN_UNENDED, RUN_COMPLETED),
    "workflow_failed": (RUN_UNENDED, RUN_FAILED),
    "workflow_cancelled": (RUN_UNENDED, RUN_CANCELLED),
    "workflow_retried": (RUN_ENDED, RUN_RUNNING),
}


class IllegalTransitionError(Exception):
    """A bug, or a damaged log."""
