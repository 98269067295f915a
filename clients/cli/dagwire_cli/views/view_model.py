"""A run as its events have told it so far. Neither an event nor a frame costs more in a big run."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, count, islice

from dagwire import Event, NewNode, Node, RunDetails, Usage
from dagwire_cli.views.text import answer_text, counted, first_line
from dagwire_cli.views.tree import SETTLED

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
STATUSES = (*SETTLED, "running", "waiting", "pending")


@dataclass(slots=True, eq=False)
class Row:
    id: str
    position: tuple[int, ...]
    """Its ancestors' places and its own, which sorts children under their parents."""
    name: str
    type: str
    parent: "Row | None"
    children: list["Row"] = field(default_factory=list)
    settled_children: int = 0
    usage: Usage = field(default_factory=Usage)
    status: str = "pending"
    attempt: int = 0
    started_at: datetime | None = None
    ended_at: datetime | None = None
    fraction: float | None = None
    note: str = ""
    """Its progress message, its question or its answer, or why it is queued or did not complete."""
    answer_text: str = ""
    """A person's answer, until the event that settles the node makes it the note."""
    tail: str = ""
    """The end of what it has streamed."""
    is_prose: bool = False
    """Whether that is a model's text, whose lines are long and grow at their end."""

    @property
    def with_ancestors(self) -> Iterator["Row"]:
        """The row itself and its ancestors."""
        row: Row | None = self
        while row is not None:
            yield row
            row = row.parent

    @property
    def latest_line(self) -> str:
        return self.tail.rstrip().replace("\r", "\n").rpartition("\n")[2]


class RunViewModel:
    """Takes only the names from `run`; what happened comes from its events, from the first on."""

    def __init__(self, run: RunDetails) -> None:
        self.run_id = run.id
        self.title = run.name or "run"
        self.status = "running"
        self.started_at = run.started_at
        self.ended_at: datetime | None = None
        self.draining = False
        self.usage = Usage()
        self.rows: dict[str, Row] = {}
        self.by_status: dict[str, dict[Row, None]] = {status: {} for status in STATUSES}
        """Ordered sets, in order of arrival."""
        self._roots: list[Row] = []
        self._positions = count()
        for node in run.nodes.values():
            if "/" not in node.id:  # Children come and go, so only events add them.
                self._add(node, parent=None)

    def apply(self, events: list[Event]) -> None:
        for event in events:
            self._apply(event)

    def most_relevant(self, room: int) -> list[Row]:
        """At most `room` rows in the graph's order, each with its ancestors."""
        chosen = set(self.rows.values()) if len(self.rows) <= room else self._choose(room)
        return sorted(chosen, key=lambda row: row.position)

    def _choose(self, room: int) -> set[Row]:
        """A small graph's outline, failures, work under way, and its borders."""
        groups = self.by_status
        shares = (
            (self._roots, room if len(self._roots) <= room // 2 else 0),
            (groups["failed"], max(1, room // 3)),
            (groups["running"], room),
            (groups["waiting"], room),
            (reversed(groups["completed"]), room // 2),
            (groups["pending"], room),
            (groups["failed"], room),
            (reversed(groups["completed"]), room),
            (groups["cancelled"], room),
            (groups["skipped"], room),
            (reversed(self._roots), room),
        )
        chosen: set[Row] = set()
        for row in chain.from_iterable(islice(rows, share) for rows, share in shares):
            # Once a parent has settled, its own row says all that matters but for failures.
            folded = row.parent and row.parent.status in SETTLED and row.status != "failed"
            if not folded and len(wider := chosen.union(row.with_ancestors)) <= room:
                chosen = wider
        return chosen

    def _apply(self, event: Event) -> None:
        status = "paused" if event.requested else _STATUS_AFTER.get(event.kind)
        if event.kind == "graph_extended":
            self._extend(event)
        elif not event.node_id:
            self.status = status or self.status
            self.draining = event.raw.workflow_stopping.draining
            self.ended_at = event.time if status in SETTLED else None
        elif (row := self.rows.get(event.node_id)) is None:
            return
        elif event.kind == "workflow_stopping":
            row.note = f"stopping: {_note(event)}"
        elif status is not None:
            if event.drops_children:
                self._drop_children(row)
            self._move(row, "waiting" if event.due else status, event)
        elif event.kind == "node_queued":
            row.note = f"queued: {_note(event)}"
        elif event.kind == "node_progress":
            row.fraction, row.note = event.fraction, first_line(event.message or "")
        elif event.kind == "human_approval_response":
            row.answer_text = first_line(answer_text(event))
        elif event.kind == "node_output":
            row.tail = f"{row.tail}{event.text}"[-_TAIL_CHARS:]
            row.is_prose = event.channel == "text"
        elif usage := event.usage:
            self.usage += usage
            for spender in row.with_ancestors:
                spender.usage += usage

    def _extend(self, event: Event) -> None:
        parent = self.rows.get(event.node_id)
        for node in event.nodes or ():
            if node.id not in self.rows:
                self._add(node, parent)
        if parent is not None and parent.status != "waiting":
            self._move(parent, "waiting", event)

    def _add(self, node: Node | NewNode, parent: Row | None) -> None:
        position = (*(parent.position if parent else ()), next(self._positions))
        # Items that all bear their parent's label are told apart by their index.
        labelled = node.label and not (parent and parent.name == node.label)
        name = node.label if labelled else node.id.rpartition("/")[2]
        row = self.rows[node.id] = Row(node.id, position, name, node.type, parent)
        self.by_status["pending"][row] = None
        (parent.children if parent else self._roots).append(row)

    def _drop_children(self, row: Row) -> None:
        for child in row.children:
            self._drop_children(child)
            del self.rows[child.id], self.by_status[child.status][child]
        row.children, row.settled_children = [], 0

    def _move(self, row: Row, status: str, event: Event) -> None:
        del self.by_status[row.status][row]
        self.by_status[status][row] = None
        if row.parent is not None:
            row.parent.settled_children += (status in SETTLED) - (row.status in SETTLED)
        row.status, row.attempt, row.fraction, row.tail = status, event.attempt, None, ""
        row.note, row.answer_text = row.answer_text or _note(event), ""
        if status == "pending":
            row.attempt, row.started_at, row.ended_at = 0, None, None
        elif event.kind in ("node_started", "human_approval_request", "graph_extended"):
            row.started_at = row.started_at or event.time
        elif status in SETTLED:
            row.ended_at = event.time


def _note(event: Event) -> str:
    if event.kind == "node_completed":
        if failures := event.failures:
            return f"{counted(len(failures), 'item')} failed"
        return "without running" if event.supplied else ""
    return first_line(event.error.message if event.error else event.message or event.prompt or "")
