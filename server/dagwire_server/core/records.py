"""The plain values that a run's state is made of."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from dagwire.execution.reports import ErrorKind, Usage
from dagwire_server.core.transitions import PENDING, NodeStatus, WaitKind
from dagwire_server.graph.plan import PlannedNode

SEALED = "sealed-"
_LOGGED = "event-"


class Stored(NamedTuple):
    """Stands for a value that the store has: beside the log or, if it is `logged`, in an event."""

    value_id: str
    size_bytes: int


type Value = str | Stored
"""JSON text, or a reference to it. Empty text is no value."""


def logged(run_id: str, sequence: int, text: str) -> Stored:
    """The output in an event. A fork that needs it saves a copy under the same id."""
    return Stored(f"{_LOGGED}{sequence}-{run_id}", len(text if text.isascii() else text.encode()))


def logged_sequence(run_id: str, value: Stored) -> int:
    """That of the run's event which has the value, or 0."""
    sequence = value.value_id.removeprefix(_LOGGED).removesuffix(f"-{run_id}")
    is_own = value.value_id == f"{_LOGGED}{sequence}-{run_id}"
    return int(sequence) if is_own and sequence.isdecimal() and len(sequence) < 19 else 0


def size_of(value: Value) -> int:
    return len(value) if isinstance(value, str) else value.size_bytes


def is_inline(output: Value) -> bool:
    """Whether events and responses have an output's text, rather than a reference."""
    return isinstance(output, str) or output.value_id.startswith(_LOGGED)


class Error(NamedTuple):
    reason: str
    message: str
    kind: ErrorKind = ErrorKind.FAILED
    origin_node: str = ""
    """For the error of a parent or a run: the node in which it began."""

    def as_json(self) -> dict[str, str]:
        """As an expression sees it."""
        return {"reason": self.reason, "message": self.message}


class Result(NamedTuple):
    """What a node has left, as JSON text. Empty text is no value."""

    output: bytes | Stored = b""
    """It is a reference only if it is too large for an event, and holds no secret."""
    error: Error | None = None
    failures: bytes = b""
    metadata: bytes = b""


def sealed_id(sequence: int) -> str:
    """Names the encrypted original of what the event with this sequence shows masked."""
    return f"{SEALED}{sequence}"


class Wait(NamedTuple):
    kind: WaitKind
    key: str = ""
    """What a command must name in order to end it."""
    due: int = 0
    """When it ends by itself; 0 is never."""


def cancellation(message: str) -> Error:
    return Error("CANCELLED", message, ErrorKind.CANCELLED)


class Stop(NamedTuple):
    error: Error
    cancelled: bool
    forced: bool
    draining: bool = False


def lineage[Node: (NodeState, PlannedNode)](
    nodes: Mapping[str, Node], node_id: str
) -> Iterator[Node]:
    """The node, its parent, and so on up."""
    while node_id:
        yield (node := nodes[node_id])
        node_id = node.parent


class Answer(NamedTuple):
    approved: bool
    responder: str = ""
    comment: str = ""
    data_json: str = ""
    automatic: bool = False


class Approval(NamedTuple):
    """The request of a `human` node's latest attempt."""

    approval_id: str
    schema_json: str = ""
    approvers: tuple[str, ...] = ()
    barred: tuple[str, ...] = ()
    answer: Answer | None = None


class Assigned(NamedTuple):
    """An attempt that a worker was given."""

    worker_id: str
    sequence: int
    """Of its NodeStarted."""


class Ending(msgspec.Struct, gc=False):
    """How an attempt, a node or the run ended. Only a new event makes one, never a fold."""

    outcome: str
    start_time: int
    """0 if no attempt was under way."""
    end_time: int
    error: Error | None
    node_id: str = ""
    type: str = ""
    attempt: int = 0
    worker_id: str = ""
    span_above: str = ""
    metadata: bytes = b""
    """Of an attempt that is retried, which its node does not keep."""

    @property
    def is_failure(self) -> bool:
        return self.outcome in ("failed", "retried")


class NodeState(msgspec.Struct, gc=False, omit_defaults=True):
    id: str
    type: str
    label: str
    status: NodeStatus = PENDING
    attempts: int = 0
    generation: int = 0
    """How often a retry has given it a new key."""
    retries_used: int = 0
    free_retries: int = 0
    worker_losses: int = 0
    is_suspect: bool = False
    """A process has died while it was running there."""
    idempotent: bool = False
    parent: str = ""
    wait: Wait | None = None
    """Set exactly while its status is WAITING."""
    output: Value = ""
    metadata: str = ""
    error: Error | None = None
    approval: Approval | None = None
    skip_reason: str = ""
    failed_upstream: str = ""
    """If it was skipped because of a failure: the node that failed."""
    stopped: bool = False
    """It was cancelled along with its run."""
    start_time: int = 0
    attempt_time: int = 0
    """When its latest attempt started; 0 while it waits for another."""
    end_time: int = 0
    usage: Usage = Usage()
    attempt_usage: Usage = Usage()
    """What its latest attempt has reported."""
    unpaid_chars: int = 0
    """What that attempt has streamed since it last reported."""
    children: list[str] | None = None
    stop: Stop | None = None
    """Set while it, and its children, are ending early."""
    failed_items: Value = ""
    assigned: Assigned | None = None
    wait_reason: str = ""
    sealed: str = ""
    """If its result was masked: the id of the encrypted original."""

    def waits_for(self, kind: WaitKind) -> bool:
        return self.wait is not None and self.wait.kind == kind

    def may_have_caused(self, error: Error) -> bool:
        """Whether the process that ran its latest attempt died, rather than being shut down."""
        if error.kind == ErrorKind.INTERRUPTED:
            return self.assigned is None
        return error.kind in (ErrorKind.WORKER_LOST, ErrorKind.CRASHED)
