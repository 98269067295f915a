"""A run as its events describe it. The cost of an event or a frame does not grow with the run."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, count, islice

from dagwire import Event, NewNode, Node, RunDetails, Usage
from dagwire_cli.views.text import answer_text, counted, first_line
from dagwire_cli.views.tree import SETTLED

_TAIL_CHARS = 1000
STATUSES = (*SETTLED, "running", "waiting", "pending")


@dataclass(slots=True, eq=False)
class Row:
    id: str
    position: tuple[int, ...]
    """Its ancestors' positions and its own, which sorts children under their parents."""
    name: str
    type: str
    parent: Row | None
    children: list[Row] = field(default_factory=list)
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
    def with_ancestors(self) -> Iterator[Row]:
        """The row itself and its ancestors."""
        row: Row | None = self
        while row is not None:
            yield row
            row = row.parent

    @property
    def latest_line(self) -> str:
        return self.tail.rstrip().replace("\r", "\n").rpartition("\n")[2]


class RunViewModel:
    """Takes only the nodes' names from `run`. The rest comes from its events, from the first on."""

    def __init__(self, run: RunDetails) -> None:
        self.run_id = run.id
        self.title = run.name or "run"
        self._status = "running"
        self._is_stopping = False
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
            if node.parent_id is None:  # A retry can drop children, so only events add them.
                self._add(node, parent=None)

    @property
    def status(self) -> str:
        """The run's, or "stopping" while it ends early."""
        return "stopping" if self._is_stopping and self._status == "running" else self._status

    def apply(self, events: list[Event]) -> None:
        for event in events:
            self._apply(event)

    def most_relevant(self, room: int) -> list[Row]:
        """At most `room` rows in the graph's order, each with its ancestors."""
        chosen = set(self.rows.values()) if len(self.rows) <= room else self._choose(room)
        return sorted(chosen, key=lambda row: row.position)

    def _choose(self, room: int) -> set[Row]:
        """Prefer a small graph's top level, then failures, work under way, and its neighbours."""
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
        row = self.rows.get(event.node_id)
        if event.kind == "graph_extended":
            for node in event.nodes or ():
                if node.id not in self.rows:
                    self._add(node, row)
        if not event.node_id:
            self._apply_to_run(event)
        elif row is not None:
            self._apply_to_row(row, event)

    def _apply_to_run(self, event: Event) -> None:
        self._status = event.status or self._status
        if event.kind == "workflow_stopping":
            self._is_stopping, self.draining = True, event.raw.workflow_stopping.draining
        if self._status in SETTLED:
            self._is_stopping, self.ended_at = False, self.ended_at or event.time
        else:
            self.ended_at = None

    def _apply_to_row(self, row: Row, event: Event) -> None:
        if event.kind == "workflow_stopping":
            row.note = f"stopping: {_note(event)}"
        elif event.kind == "node_queued":
            row.note = f"queued: {_note(event)}"
        elif event.kind == "node_progress":
            row.fraction, row.note = event.fraction, first_line(event.message or "")
        elif event.kind == "human_approval_response":
            row.answer_text = first_line(answer_text(event))
        elif event.kind == "node_output":
            row.tail = f"{row.tail}{event.text}"[-_TAIL_CHARS:]
            row.is_prose = event.channel == "text"
        elif event.kind == "node_usage":
            usage = event.usage or Usage()
            self.usage += usage
            for spender in row.with_ancestors:
                spender.usage += usage
        else:
            if event.drops_children:
                self._drop_children(row)
            self._reset_details(row, event)
        if (status := event.status) and status != row.status and status in self.by_status:
            self._set_status(row, status, event.time)

    def _add(self, node: Node | NewNode, parent: Row | None) -> None:
        position = (*(parent.position if parent else ()), next(self._positions))
        # Items that all bear their parent's label are told apart by their index.
        labelled = node.label and not (parent and parent.name == node.label)
        name = node.label if labelled else node.id.removeprefix(f"{parent.id}/" if parent else "")
        row = self.rows[node.id] = Row(node.id, position, name, node.type, parent)
        self.by_status["pending"][row] = None
        (parent.children if parent else self._roots).append(row)

    def _drop_children(self, row: Row) -> None:
        for child in row.children:
            self._drop_children(child)
            del self.rows[child.id], self.by_status[child.status][child]
        row.children, row.settled_children = [], 0

    def _reset_details(self, row: Row, event: Event) -> None:
        row.attempt = 0 if event.status == "pending" else event.attempt
        row.fraction, row.tail = None, ""
        row.note, row.answer_text = row.answer_text or _note(event), ""

    def _set_status(self, row: Row, status: str, time: datetime) -> None:
        del self.by_status[row.status][row]
        self.by_status[status][row] = None
        if row.parent is not None:
            row.parent.settled_children += (status in SETTLED) - (row.status in SETTLED)
        row.status = status
        if status == "pending":
            row.started_at, row.ended_at = None, None
        elif status in SETTLED:
            row.ended_at = time
        else:
            row.started_at = row.started_at or time


def _note(event: Event) -> str:
    if event.kind == "node_completed":
        if failures := event.failures:
            return f"{counted(len(failures), 'item')} failed"
        return "without running" if event.supplied else ""
    return first_line(event.error.message if event.error else event.message or event.prompt or "")
