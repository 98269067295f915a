"""Writes to stdout and stderr, and keeps a graph's text from controlling the terminal."""

import functools
import io
import os
import re
import sys
from collections.abc import Iterable
from typing import Any, TextIO

import msgspec

_ESCAPE_SEQUENCE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))")
# What JSON leaves unescaped: C1 controls, and marks that break a line or reverse its direction.
_HIGH_CONTROLS = r"\x7f-\x9f\u2028-\u202e\u2066-\u2069"
_HIGH_CONTROL = re.compile(f"[{_HIGH_CONTROLS}]")
_CONTROL = re.compile(rf"[\x00-\x08\x0a-\x1f{_HIGH_CONTROLS}]")


def plain(text: str) -> str:
    """One line: colours and other escape sequences dropped, and control characters spelt out."""
    if text.isprintable():
        return text
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], _ESCAPE_SEQUENCE.sub("", text))


@functools.cache
def claim_stdout() -> TextIO:
    """Keep stdout for the command. What anything else prints, such as a plugin, goes to stderr."""
    sys.stdout.flush()
    stream = os.fdopen(os.dup(1), "w", encoding="utf-8", errors="backslashreplace")
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return stream


def is_interactive(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")


def write_lines(lines: Iterable[str]) -> None:
    _write(claim_stdout(), map(plain, lines))


def write_errors(lines: Iterable[str]) -> None:
    _write(sys.stderr, map(plain, lines))


def write_prompt(prompt: str) -> None:
    _write(sys.stderr, [plain(prompt)], end="")


def write_document(text: str) -> None:
    """A file or a pipe gets the text unchanged, since a program may read it."""
    if claim_stdout().isatty():
        write_lines(text.splitlines())
    else:
        _write(claim_stdout(), [text], end="")


def write_json(value: Any) -> None:
    _write(claim_stdout(), [to_json(value, indent=2)])


def write_json_lines(values: Iterable[Any]) -> None:
    _write(claim_stdout(), (to_json(value) for value in values))


def to_json(value: Any, indent: int = 0) -> str:
    text = msgspec.json.format(msgspec.json.encode(value), indent=indent).decode()
    return _HIGH_CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _write(stream: TextIO, lines: Iterable[str], end: str = "\n") -> None:
    try:
        stream.write("".join(f"{line}{end}" for line in lines))
        stream.flush()
    except BrokenPipeError:
        # What is left in the buffer would fail again, noisily, as Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise
