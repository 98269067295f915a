"""The live view: a run, redrawn in place to fit the terminal."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self, TextIO

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.live import Live
from rich.text import Text

from dagwire_cli.terminal import plain
from dagwire_cli.views.text import duration, spent
from dagwire_cli.views.tree import SETTLED
from dagwire_cli.views.view_model import STATUSES, Row, RunViewModel

_FRAME_SECONDS = 0.1
_BAR_CELLS = 12
_SHORTEST_NAME = 6
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_STYLES = {
    "pending": ("·", "dim"),
    "running": ("", "cyan"),
    "stopping": ("", "yellow"),
    "waiting": ("◷", "yellow"),
    "paused": ("‖", "yellow"),
    "completed": ("✓", "green"),
    "failed": ("✗", "red"),
    "unknown": ("?", "dim"),
    "skipped": ("○", "dim"),
    "cancelled": ("⊘", "yellow"),
}
"""A mark and a style for each status. Without a mark, it spins."""


class LiveView:
    """Draws a run until the block ends, and leaves its last state on the screen."""

    def __init__(self, model: RunViewModel, screen: TextIO) -> None:
        self._model = model
        self._console = Console(file=screen, markup=False, highlight=False, emoji=False)

    async def __aenter__(self) -> Self:
        self._start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._stop(erase=False)

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Make way for other text. The view comes back below it."""
        self._stop(erase=True)
        try:
            yield
        finally:
            self._start()

    def _start(self) -> None:
        console = self._console
        self._live = Live(
            console=console,
            auto_refresh=False,  # Its thread would read the model while the loop changes it.
            get_renderable=lambda: _frame(self._model, console.width, console.height),
        )
        self._live.start()
        self._drawing = asyncio.create_task(self._redraw())

    def _stop(self, *, erase: bool) -> None:
        self._drawing.cancel()
        self._live.transient = erase
        self._live.stop()

    async def _redraw(self) -> None:
        while True:
            self._live.refresh()
            await asyncio.sleep(_FRAME_SECONDS)


def _frame(model: RunViewModel, width: int, height: int) -> Text:
    usage = [Text(f"  {spent(model.usage)}", "dim")] if model.usage else []
    # Besides the rows: the heading, the footer, the usage, and the line that the cursor ends on.
    rows = model.most_relevant(max(1, height - 3 - len(usage)))
    name_cells = min(
        max((_indent(row, width) + cell_len(plain(row.name)) for row in rows), default=0),
        max(8, width // 3),
    )
    type_cells = min(
        max((cell_len(plain(row.type)) for row in rows), default=0), max(4, width // 6)
    )
    lines = [_heading(model, width), *(_line(row, name_cells, type_cells, width) for row in rows)]
    lines += [_footer(model, hidden=len(model.rows) - len(rows)), *usage]
    for line in lines:
        line.expand_tabs(4)
        line.rstrip()
        # The terminal echoes ^C after the last line, which must not make it wrap.
        line.truncate(width - 5 if line is lines[-1] else width, overflow="ellipsis")
    return Text("\n", no_wrap=True).join(lines)


def _heading(model: RunViewModel, width: int) -> Text:
    settled = sum(len(model.by_status[status]) for status in SETTLED)
    style = _STYLES[model.status][1]
    title = plain(model.title)
    return Text.assemble(
        _mark(model.status),
        _cell(title, min(cell_len(title), width // 2), "bold"),
        (f"  {model.status}  ", style),
        *_bar(settled / (len(model.rows) or 1), style),
        f" {settled:,}/{len(model.rows):,}",
        (f"  {duration(model.started_at, model.ended_at):>6}  {model.run_id}", "dim"),
    )


def _line(row: Row, name_cells: int, type_cells: int, width: int) -> Text:
    style = _STYLES[row.status][1]
    indent = _indent(row, name_cells)
    line = Text.assemble(
        " " * (2 + indent),
        _mark(row.status),
        _cell(plain(row.name), name_cells - indent, "dim" if style == "dim" else ""),
        "  ",
        _cell(plain(row.type), type_cells, "dim"),
        (f"  {duration(row.started_at, row.ended_at):>6}  ", "dim"),
    )
    if row.attempt > 1:
        line.append(f"attempt {row.attempt}  ", "yellow")
    if row.children:
        done, total = row.settled_children, len(row.children)
        line.append(Text.assemble(*_bar(done / total, style), f" {done:,}/{total:,}  "))
    elif row.fraction is not None:
        line.append(Text.assemble(*_bar(row.fraction, style), f" {row.fraction:4.0%}  "))
    if row.note:
        line.append(f"{plain(row.note)}  ", "" if row.status == "running" else style)
    if row.usage and row.status in SETTLED:
        line.append(spent(row.usage), "dim")
    latest = plain(row.latest_line)
    return line.append(_end(latest, width - line.cell_len) if row.is_prose else latest, "dim")


def _indent(row: Row, cells: int) -> int:
    """However deep the row is, some of `cells` stays for its name."""
    return min(2 * (len(row.position) - 1), max(0, cells - min(len(row.name), _SHORTEST_NAME)))


def _end(text: str, cells: int) -> str:
    """Give as much of the end of `text` as fits."""
    if cell_len(text) <= cells:
        return text
    return f"…{set_cell_size(text[::-1], max(0, cells - 1))[::-1]}"


def _footer(model: RunViewModel, hidden: int) -> Text:
    if model.status == "stopping":
        if model.draining:
            return Text("  Nothing more starts; waiting for the nodes that are running.", "yellow")
        return Text("  Waiting for `finally` nodes; Ctrl-C again cancels them too.", "yellow")
    counts = ((len(model.by_status[status]), status) for status in STATUSES)
    summary = ", ".join(f"{count:,} {status}" for count, status in counts if count)
    unseen = f" ({hidden:,} not shown)" if hidden else ""
    return Text(f"  {summary or 'no nodes'}{unseen}", "dim")


def _mark(status: str) -> tuple[str, str]:
    mark, style = _STYLES[status]
    return f"{mark or _SPINNER[int(time.monotonic() / _FRAME_SECONDS) % len(_SPINNER)]} ", style


def _cell(text: str, cells: int, style: str) -> Text:
    cell = Text(text.expandtabs(1), style)
    cell.truncate(cells, overflow="ellipsis", pad=True)
    return cell


def _bar(fraction: float, style: str) -> Iterator[tuple[str, str]]:
    filled = int(fraction * _BAR_CELLS)
    yield "━" * filled, style
    yield "─" * (_BAR_CELLS - filled), "dim"
