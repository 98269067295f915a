"""Lines that a person types, read without holding up the event loop."""

import asyncio
import os
import select
import sys
import termios

from dagwire_cli import terminal

_STDIN = 0
_GLANCE_SECONDS = 0.1
_CHUNK_BYTES = 4096


def is_attended() -> bool:
    """Whether a question would be seen, and could be answered."""
    if not (os.isatty(_STDIN) and sys.stderr.isatty()):
        return False
    try:
        # A background job that reads is stopped, and its engine with it.
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:  # It is not the controlling terminal, so there is no job control.
        return True


def discard_typed() -> None:
    """What was typed before a question appeared is not its answer."""
    termios.tcflush(_STDIN, termios.TCIFLUSH)


async def read_line(prompt: str) -> str:
    """Raises EOFError if input ends before the line does."""
    terminal.write_prompt(prompt)
    line = b""
    try:
        while not line.endswith(b"\n"):
            line += await _read_chunk()
    except EOFError, asyncio.CancelledError:
        terminal.write_errors([""])
        raise
    return line.decode(errors="replace").strip()


async def _read_chunk() -> bytes:
    # The loop's own readers would make the terminal non-blocking, for stdout and the shell too.
    # The thread only looks, so one that outlives its question takes nothing from the next.
    while not (await asyncio.to_thread(select.select, [_STDIN], [], [], _GLANCE_SECONDS))[0]:
        pass
    if chunk := os.read(_STDIN, _CHUNK_BYTES):
        return chunk
    raise EOFError
