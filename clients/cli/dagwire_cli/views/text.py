"""Small pieces of wording and layout that the views share."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from dagwire import Event, Failure, Usage
from dagwire_cli.terminal import plain

_WIDEST_PADDING = 48


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(start: datetime | None, end: datetime | None = None) -> str:
    """From `start` to `end`, or to now; empty if it never started."""
    if start is None:
        return ""
    seconds = max(0, ((end or datetime.now(UTC)) - start).total_seconds())
    if seconds < 1:
        return f"{int(seconds * 1000)}ms"
    if seconds < 60:
        return f"{seconds:.1f}s"
    minutes, seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d{hours % 24:02}h"
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{seconds:02}s"


def local_time(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def money(cost: float) -> str:
    """Without a sign, since the operator's prices name no currency."""
    return f"{cost:,.{4 if cost >= 0.001 else 6}f}"


def spent(usage: Usage) -> str:
    """Empty if nothing was."""
    parts = []
    if usage.input_tokens or usage.output_tokens:
        parts.append(f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out")
    if usage.cost:
        parts.append(f"cost {money(usage.cost)}")
    return ", ".join(parts)


def why(error: Failure | None) -> str:
    """The message, after the reason unless that only repeats the status."""
    if error is None:
        return ""
    return error.message if error.reason in ("FAILED", "CANCELLED") else str(error)


def answer_text(answer: Event) -> str:
    who = "automatically" if answer.automatic else f"by {answer.responder}"
    comment = f": {answer.comment}" if answer.comment else ""
    return f"{'approved' if answer.approved else 'rejected'} {who}{comment}"


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def for_shell(*words: str) -> str:
    """Printable, so that `plain` has nothing to change in it, which could break its quoting."""

    def quote(word: str) -> str:
        if word.isprintable():
            return shlex.quote(word)
        escaped = "".join(f"\\x{byte:02x}" for byte in os.fsencode(word))
        return f"$'{escaped}'"

    return " ".join(map(quote, words))


def indented(text: str, prefix: str = "  ") -> list[str]:
    return [f"{prefix}{line}".rstrip() for line in text.splitlines()]


def table(rows: Iterable[Sequence[str] | str]) -> Iterator[str]:
    """Aligned columns. Nothing is cut, and one long cell does not widen every row.

    A row that is one string spans them all.
    """
    lines = [row if isinstance(row, str) else [plain(cell) for cell in row] for row in rows]
    columns = zip(*(line for line in lines if isinstance(line, list)), strict=True)
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in columns]
    for line in lines:
        yield (
            line
            if isinstance(line, str)
            else "  ".join(map(str.ljust, line, widths, strict=False)).rstrip()
        )
