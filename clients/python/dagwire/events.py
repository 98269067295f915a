"""The events that `watch` gives."""

from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct, structs

from dagwire.fields import (
    read_edge_state,
    read_failure,
    read_json,
    read_time,
    read_usage,
    read_wait,
)
from dagwire.literals import (
    EXPANSIONS,
    NODE_STATUSES,
    RUN_STATUSES,
    EdgeState,
    EventKind,
    Expansion,
    NodeStatus,
    RunStatus,
)
from dagwire.results import Edge, Failure, NewNode, Usage, Wait

if TYPE_CHECKING:
    from dagwire.v1.events_pb2 import WorkflowEvent


class _Field[T]:
    """A property that gives the payload's field of the same name, as it is."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, event: Event | None, owner: type) -> T | None:
        value: T | None = None if event is None else event._field(self._name)
        return value


class Event:
    """One fact about a run. It reads `raw` only when asked, so that watching costs little.

    A property that the event's kind does not have is None.
    """

    __slots__ = ("_stored", "kind", "raw")

    message = _Field[str]()
    """What a node is doing, or waiting for, or why something was skipped, cancelled or paused."""
    worker_id = _Field[str]()
    """The worker that is given a started attempt; empty if the server runs it."""
    text = _Field[str]()
    """A chunk that a node streamed. It may end in the middle of a line."""
    channel = _Field[str]()
    """The stream that `text` continues, such as "stdout"."""
    supplied = _Field[bool]()
    """Whether a completed node's output came from an operator or a fork, without its running."""
    masked = _Field[bool]()
    """Whether a secret in the graph, a node's result or the run's output is shown as "***"."""
    traceback = _Field[str]()
    """Where a failed attempt's handler raised; empty if it did not."""
    max_parallel = _Field[int]()
    """How many of the added children may be under way at once; 0 is all."""
    approval_id = _Field[str]()
    """Names a request, in the request and in its answer."""
    prompt = _Field[str]()
    barred = _Field[str]()
    """Who may not answer a request, having submitted the run; empty if nobody is barred."""
    approved = _Field[bool]()
    responder = _Field[str]()
    comment = _Field[str]()
    automatic = _Field[bool]()
    """Whether the answer came from the node's `auto_approve`."""
    requested = _Field[bool]()
    """Whether a run that stands still was paused. Otherwise it is waiting."""
    reset_count = _Field[int]()
    """How many nodes a retry makes pending again."""
    drops_children = _Field[bool]()
    """Whether a reset node's children, at every depth, are no longer part of the run."""
    closes = _Field[bool]()
    """Whether an open run takes no more nodes after these."""

    def __init__(
        self, raw: WorkflowEvent, kind: EventKind, stored: dict[str, bytes] | None = None
    ) -> None:
        self.raw = raw
        self.kind: EventKind = kind
        """Such as "node_started"; "unknown" if the server is newer than this SDK."""
        self._stored = stored

    @property
    def run_id(self) -> str:
        return self.raw.run_id

    @property
    def sequence(self) -> int:
        """1, 2, 3... within the run."""
        return self.raw.sequence

    @property
    def time(self) -> datetime:
        return read_time(self.raw.time_unix_micros)

    @property
    def node_id(self) -> str:
        """Empty in an event about the whole run."""
        return self.raw.node_id

    @property
    def attempt(self) -> int:
        """From 1; 0 if the node never started."""
        return self.raw.attempt

    @property
    def status(self) -> NodeStatus | RunStatus | None:
        """The status in which this event leaves its node or, without a `node_id`, the run."""
        if number := self.raw.node_status:
            return NODE_STATUSES.get(number, "unknown")
        if run_number := self.raw.run_status:
            return RUN_STATUSES.get(run_number, "unknown")
        return None

    @property
    def wait(self) -> Wait | None:
        """What the node waits for, if this event leaves it waiting."""
        return read_wait(self.raw.wait)

    @property
    def edges(self) -> list[Edge] | None:
        """The edges into the nodes that the run starts with, or that were added."""
        if self._field("edges_json") is None:
            return None
        return [
            Edge(
                edge["source"],
                edge["target"],
                edge.get("kind", "declared"),
                edge.get("on", "completed"),
                edge.get("condition"),
            )
            for edge in self._value("edges") or ()
        ]

    @property
    def edge_states(self) -> list[EdgeState | None]:
        """What became of each edge into the node, in the order in which `edges` listed them.

        It is empty except on the node's first event after its turn has come.
        """
        return list(map(read_edge_state, self.raw.edge_states))

    @property
    def expansion(self) -> Expansion | None:
        """What kind of children were added."""
        number = self._field("expansion")
        return EXPANSIONS.get(number, "unknown") if number else None

    @property
    def output(self) -> Any:
        """The output of a completed node or run, or what a failed node left."""
        return self._value("output")

    @property
    def failures(self) -> list[dict[str, Any]] | None:
        """The `index`, `reason` and `message` of each item that a `for_each` allowed to fail."""
        return (self._value("failures") or []) if self.kind == "node_completed" else None

    @property
    def nodes(self) -> list[NewNode] | None:
        """The nodes that were added: children of `node_id`, or without one, an extension."""
        nodes = self._field("nodes")
        return None if nodes is None else [NewNode(n.id, n.type, n.label) for n in nodes]

    @property
    def usage(self) -> Usage | None:
        """What a node has spent since its last such event."""
        return read_usage(self.raw.node_usage) if self.kind == "node_usage" else None

    @property
    def metadata(self) -> dict[str, Any] | None:
        """What a handler set beside its output."""
        metadata: dict[str, Any] | None = read_json(self._field("metadata_json"))
        return metadata

    @property
    def error(self) -> Failure | None:
        """Why a node is retrying or has failed, or why it or a run is stopping or has failed."""
        error = self._field("error")
        return None if error is None else read_failure(error)

    @property
    def fraction(self) -> float | None:
        """How far a node is, from 0 to 1, if it knows."""
        progress = self.raw.node_progress
        return progress.fraction if progress.HasField("fraction") else None

    @property
    def due(self) -> datetime | None:
        """When a timer ends, the next attempt may start, or a request times out."""
        micros = self._field("due_unix_micros")
        return read_time(micros) if micros else None

    @property
    def failed_node(self) -> str | None:
        """The node whose failure failed the run, or led to a skip."""
        return self._field("failed_node") or None

    @property
    def context(self) -> Any:
        """What the person who is asked needs to know."""
        return self._value("context")

    @property
    def schema(self) -> Any:
        """The JSON Schema of the data that an approval must bring."""
        return read_json(self._field("schema_json"))

    @property
    def approvers(self) -> list[str] | None:
        """Who may answer a request; empty if anyone may."""
        approvers = self._field("approvers")
        return None if approvers is None else list(approvers)

    @property
    def also_barred(self) -> list[str] | None:
        """Who else may not answer a request, having changed what the run does."""
        names = self._field("also_barred")
        return None if names is None else list(names)

    @property
    def data(self) -> Any:
        """What came with an answer."""
        return read_json(self._field("data_json"))

    def to_dict(self) -> dict[str, Any]:
        """The JSON form: one flat object, with its kind's fields, except the engine's own."""
        form = {
            "run_id": self.run_id,
            "sequence": self.sequence,
            "time": _json_form(self.time),
            "kind": self.kind,
            "node_id": self.node_id,
            "attempt": self.attempt,
        }
        for name in ("status", "wait", "edge_states"):
            if value := getattr(self, name):
                form[name] = _json_form(value)
        payload = getattr(self.raw, self.kind, None)
        for field in payload.DESCRIPTOR.fields if payload is not None else ():
            name = field.name.removesuffix("_json").removesuffix("_unix_micros")
            if not name.startswith("stored_"):
                source = self if hasattr(Event, name) else payload
                form[name] = _json_form(getattr(source, name))
        return form

    def __repr__(self) -> str:
        node = f" {self.node_id!r}" if self.node_id else ""
        return f"<Event {self.sequence} {self.kind}{node}>"

    def _field(self, name: str) -> Any:
        return getattr(getattr(self.raw, self.kind, None), name, None)

    def _value(self, name: str) -> Any:
        """Read a JSON field, whose value was downloaded separately if it is large."""
        stored = self._stored and self._stored.get(f"stored_{name}")
        return read_json(stored or self._field(f"{name}_json"))


class EventBatch(NamedTuple):
    """The events that arrived together."""

    events: list[Event]
    resume_token: str
    """When watching all runs: a later watch that is given this goes on after these events."""


def _json_form(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    if isinstance(value, Struct):
        return {name: _json_form(member) for name, member in structs.asdict(value).items()}
    if isinstance(value, list) and value and isinstance(value[0], Struct):
        return list(map(structs.asdict, value))
    return dict(value) if hasattr(value, "items") else value
