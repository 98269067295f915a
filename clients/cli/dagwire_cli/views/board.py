"""A run as its events have told it so far. Neither an event nor a frame costs more in a big run."""

from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice

from dagwire import Event, RunDetails
from dagwire_cli.views.text import first_line, verdict

_TAIL_CHARS = 1000
_STATUS_AFTER = {
    "node_started": "running",
    "node_retrying": "waiting",
    "node_completed": "completed",
    "node_failed": "failed",
    "node_skipped": "skipped",
    "node_cancelled": "cancelled",
    "node_reset": "pending",
    "human_approval_request": "waiting",
    "workflow_paused": "waiting",
    "workflow_resumed": "running",
    "workflow_retried": "running",
    "workflow_stopping": "stopping",
    "workflow_completed": "completed",
    "workflow_failed": "failed",
    "workflow_cancelled": "cancelled",
}
SETTLED = ("completed", "failed", "skipped", "cancelled")
STATUSES = (*SETTLED, "running", "waiting", "pending")


@dataclass(slots=True, eq=False)
class Row:
    position: int
    name: str
    type: str
    status: str = "pending"
    attempt: int = 0
    started_at: datetime | None = None
    ended_at: datetime | None = None
    fraction: float | None = None
    note: str = ""
    """Its progress message, its question or its answer, or why it did not complete."""
    verdict: str = ""
    """A person's answer, until the event that settles the node makes it the note."""
    tail: str = ""
    """The end of what it has streamed."""

    @property
    def latest_line(self) -> str:
        return self.tail.rstrip().replace("\r", "\n").rpartition("\n")[2]


class Board:
    """Takes only the names from `run`; what happened comes from its events, from the first on."""

    def __init__(self, run: RunDetails) -> None:
        self.run_id = run.id
        self.title = run.name or "run"
        self.status = "running"
        self.started_at = run.started_at
        self.ended_at: datetime | None = None
        self.rows = {
            node.id: Row(position, node.label or node.id, node.type)
            for position, node in enumerate(run.nodes.values())
        }
        self.by_status: dict[str, dict[Row, None]] = {status: {} for status in STATUSES}
        """Ordered sets, in order of arrival."""
        self.by_status["pending"] = dict.fromkeys(self.rows.values())

    def apply(self, events: list[Event]) -> None:
        for event in events:
            self._apply(event)

    def most_telling(self, count: int) -> list[Row]:
        """At most `count` rows in the graph's order: failures, work under way, and its borders."""
        if len(self.rows) <= count:
            return list(self.rows.values())
        groups = self.by_status
        candidates = chain(
            islice(groups["failed"], max(1, count // 3)),
            groups["running"],
            groups["waiting"],
            islice(reversed(groups["completed"]), count // 2),
            groups["pending"],
            groups["failed"],
            reversed(groups["completed"]),
            groups["cancelled"],
            groups["skipped"],
        )
        # A row comes up twice at most.
        chosen = list(dict.fromkeys(islice(candidates, 2 * count)))[:count]
        return sorted(chosen, key=lambda row: row.position)

    def _apply(self, event: Event) -> None:
        status = "paused" if event.requested else _STATUS_AFTER.get(event.kind)
        if not event.node_id:
            self.status = status or self.status
            self.ended_at = event.time if status in SETTLED else None
        elif (row := self.rows.get(event.node_id)) is None:
            return
        elif status is not None:
            self._move(row, "waiting" if event.due else status, event)
        elif event.kind == "node_progress":
            row.fraction, row.note = event.fraction, first_line(event.message or "")
        elif event.kind == "human_approval_response":
            row.verdict = first_line(verdict(event))
        elif event.kind == "node_output":
            row.tail = f"{row.tail}{event.text}"[-_TAIL_CHARS:]

    def _move(self, row: Row, status: str, event: Event) -> None:
        del self.by_status[row.status][row]
        self.by_status[status][row] = None
        row.status, row.attempt, row.fraction, row.tail = status, event.attempt, None, ""
        row.note, row.verdict = row.verdict or _note(event), ""
        if status == "pending":
            row.attempt, row.started_at, row.ended_at = 0, None, None
        elif event.kind in ("node_started", "human_approval_request"):
            row.started_at = row.started_at or event.time
        elif status in SETTLED:
            row.ended_at = event.time


def _note(event: Event) -> str:
    if event.kind == "node_completed":
        return "without running" if event.supplied else ""
    return first_line(event.error.message if event.error else event.message or event.prompt or "")
