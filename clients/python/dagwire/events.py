"""What a watcher is given."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import structs

from dagwire.fields import read_failure, read_json, read_time
from dagwire.results import Failure

if TYPE_CHECKING:
    from dagwire.v1.events_pb2 import WorkflowEvent


class Event:
    """One fact about a run. It reads `raw` only when asked, so that watching costs little.

    A property that the event's kind does not have is None.
    """

    __slots__ = ("_large_output", "kind", "raw")

    def __init__(self, raw: WorkflowEvent, kind: str, large_output: bytes = b"") -> None:
        self.raw = raw
        self.kind = kind
        """Such as "node_started"; "unknown" if the server is newer than this SDK."""
        self._large_output = large_output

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
    def output(self) -> Any:
        """The output of a completed node or run, or what a failed node left."""
        return read_json(self._large_output or self._field("output_json"))

    @property
    def metadata(self) -> dict[str, Any] | None:
        """What a handler set beside its output."""
        metadata: dict[str, Any] | None = read_json(self._field("metadata_json"))
        return metadata

    @property
    def error(self) -> Failure | None:
        """Why a node is retrying or has failed, or why a run is stopping or has failed."""
        error = self._field("error")
        return None if error is None else read_failure(error)

    @property
    def message(self) -> str | None:
        """What a node is doing, or why something was skipped or cancelled."""
        message: str | None = self._field("message")
        return message

    @property
    def text(self) -> str | None:
        """A chunk that a node streamed. It may end in the middle of a line."""
        return self.raw.node_output.text if self.kind == "node_output" else None

    @property
    def channel(self) -> str | None:
        """The stream that `text` continues, such as "stdout"."""
        return self.raw.node_output.channel if self.kind == "node_output" else None

    @property
    def fraction(self) -> float | None:
        """How far a node is, from 0 to 1, if it knows."""
        progress = self.raw.node_progress
        return progress.fraction if progress.HasField("fraction") else None

    @property
    def due(self) -> datetime | None:
        """When a timer ends, or when the next attempt may start."""
        micros = self._field("due_unix_micros")
        return read_time(micros) if micros else None

    @property
    def failed_node(self) -> str | None:
        """The node whose failure failed the run, or led to a skip."""
        return self._field("failed_node") or None

    def to_dict(self) -> dict[str, Any]:
        """The JSON form: one flat object, with every field of the event's kind."""
        form = {
            "run_id": self.run_id,
            "sequence": self.sequence,
            "time": _json_form(self.time),
            "kind": self.kind,
            "node_id": self.node_id,
            "attempt": self.attempt,
        }
        payload = getattr(self.raw, self.kind, None)
        for field in payload.DESCRIPTOR.fields if payload is not None else ():
            name = field.name.removesuffix("_json").removesuffix("_unix_micros")
            if name != "stored_output":
                source = self if hasattr(Event, name) else payload
                form[name] = _json_form(getattr(source, name))
        return form

    def __repr__(self) -> str:
        node = f" {self.node_id!r}" if self.node_id else ""
        return f"<Event {self.sequence} {self.kind}{node}>"

    def _field(self, name: str) -> Any:
        return getattr(getattr(self.raw, self.kind, None), name, None)


class EventBatch(NamedTuple):
    """The events that arrived together."""

    events: list[Event]
    resume_token: str
    """When watching all runs: a later watch that is given this goes on after these events."""


def _json_form(value: Any) -> Any:
    if isinstance(value, datetime):
        return value.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    if isinstance(value, Failure):
        return structs.asdict(value)
    return dict(value) if hasattr(value, "items") else value
