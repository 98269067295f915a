"""The statuses of runs and nodes, and the one table of which event may follow which status."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Final

from dagwire.v1 import events_pb2

PENDING: Final = events_pb2.NODE_STATUS_PENDING
RUNNING: Final = events_pb2.NODE_STATUS_RUNNING
WAITING: Final = events_pb2.NODE_STATUS_WAITING
COMPLETED: Final = events_pb2.NODE_STATUS_COMPLETED
FAILED: Final = events_pb2.NODE_STATUS_FAILED
SKIPPED: Final = events_pb2.NODE_STATUS_SKIPPED
CANCELLED: Final = events_pb2.NODE_STATUS_CANCELLED
SETTLED: Final = frozenset({COMPLETED, FAILED, SKIPPED, CANCELLED})

RUN_RUNNING: Final = events_pb2.RUN_STATUS_RUNNING
RUN_WAITING: Final = events_pb2.RUN_STATUS_WAITING
RUN_PAUSED: Final = events_pb2.RUN_STATUS_PAUSED
RUN_COMPLETED: Final = events_pb2.RUN_STATUS_COMPLETED
RUN_FAILED: Final = events_pb2.RUN_STATUS_FAILED
RUN_CANCELLED: Final = events_pb2.RUN_STATUS_CANCELLED
RUN_ENDED: Final = frozenset({RUN_COMPLETED, RUN_FAILED, RUN_CANCELLED})
RUN_UNENDED: Final = frozenset({RUN_RUNNING, RUN_WAITING, RUN_PAUSED})

type NodeStatus = events_pb2.NodeStatus.ValueType
type RunStatus = events_pb2.RunStatus.ValueType

NODE_STATUS_NAMES: Final = {
    number: name.removeprefix("NODE_STATUS_").lower()
    for name, number in events_pb2.NodeStatus.items()
}
RUN_STATUS_NAMES: Final = {
    number: name.removeprefix("RUN_STATUS_").lower()
    for name, number in events_pb2.RunStatus.items()
}

RUN_NEW: Final = events_pb2.RUN_STATUS_UNSPECIFIED


class WaitKind(IntEnum):
    TIMER = events_pb2.WAIT_KIND_TIMER
    BACKOFF = events_pb2.WAIT_KIND_BACKOFF
    PERSON = events_pb2.WAIT_KIND_PERSON
    CHILDREN = events_pb2.WAIT_KIND_CHILDREN


OUTSIDE_WAITS: Final = frozenset({WaitKind.PERSON})
"""Somebody outside the engine ends these, and so must be able to find them in the store."""

type Phase = NodeStatus | str
"""A node's status or, while it waits, the name of its wait's kind."""
_TIMER = WaitKind.TIMER.name
_BACKOFF = WaitKind.BACKOFF.name
_PERSON = WaitKind.PERSON.name
_CHILDREN = WaitKind.CHILDREN.name
_ACTIVE: list[Phase] = [RUNNING, *(kind.name for kind in WaitKind)]


def _moves(event: str, before: Iterable[Phase], *after: Phase) -> list[tuple[str, Phase, Phase]]:
    return [(event, start, end) for start in before for end in after]


def _stays(event: str, *phases: Phase) -> list[tuple[str, Phase, Phase]]:
    return [(event, phase, phase) for phase in phases]


NODE_TRANSITIONS: Final = frozenset(
    [
        *_stays("node_queued", PENDING, _BACKOFF, _CHILDREN),
        *_moves("node_started", [PENDING, _BACKOFF], RUNNING, _TIMER),
        *_moves("node_started", [PENDING], _CHILDREN),
        *_stays("node_progress", RUNNING),
        *_stays("node_output", RUNNING),
        *_stays("node_usage", PENDING, *_ACTIVE, *SETTLED),
        *_moves("graph_extended", [RUNNING, _CHILDREN], _CHILDREN),
        *_stays("workflow_stopping", _CHILDREN),
        *_moves("human_approval_request", [RUNNING], _PERSON),
        *_moves("human_approval_response", [RUNNING, _PERSON], RUNNING),
        *_moves("node_retrying", [RUNNING, _TIMER, _PERSON], _BACKOFF),
        *_moves("node_completed", [PENDING, RUNNING, _TIMER, _CHILDREN], COMPLETED),
        *_moves("node_failed", [PENDING, *_ACTIVE], FAILED),
        *_moves("node_skipped", [PENDING], SKIPPED),
        *_moves("node_cancelled", [PENDING, *_ACTIVE], CANCELLED),
        *_moves("node_reset", SETTLED, PENDING),
    ]
)
"""Every legal step, as an event with the phases before and after it."""

RUN_TRANSITIONS: Final = frozenset(
    [
        ("workflow_started", RUN_NEW, RUN_RUNNING),
        ("workflow_paused", RUN_RUNNING, RUN_WAITING),
        *(("workflow_paused", before, RUN_PAUSED) for before in (RUN_RUNNING, RUN_WAITING)),
        *(("workflow_resumed", before, RUN_RUNNING) for before in (RUN_WAITING, RUN_PAUSED)),
        *(("workflow_stopping", status, status) for status in (RUN_RUNNING, RUN_PAUSED)),
        *(("graph_extended", status, status) for status in (RUN_RUNNING, RUN_PAUSED)),
        *(("workflow_completed", before, RUN_COMPLETED) for before in RUN_UNENDED),
        *(("workflow_failed", before, RUN_FAILED) for before in RUN_UNENDED),
        *(("workflow_cancelled", before, RUN_CANCELLED) for before in RUN_UNENDED),
        *(("workflow_retried", before, RUN_RUNNING) for before in RUN_ENDED),
    ]
)


def phase_name(phase: Phase) -> str:
    return f"waiting_{phase.lower()}" if isinstance(phase, str) else NODE_STATUS_NAMES[phase]


def node_diagram() -> str:
    """The manual's state diagram, in Mermaid."""
    arrows = (
        f"  {phase_name(before)} --> {phase_name(after)}: {event}"
        for event, before, after in NODE_TRANSITIONS
        if before != after
    )
    return "\n".join(["stateDiagram-v2", *sorted(arrows)])


class IllegalTransitionError(Exception):
    """A bug, or a damaged log."""
