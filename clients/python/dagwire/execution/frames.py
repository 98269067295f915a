"""Talking to a child process that runs handlers, in frames that begin with their length."""

import asyncio
import contextlib
import os
import signal
import struct
from collections.abc import Callable
from typing import BinaryIO

_LENGTH = struct.Struct("=Q")
_CLOSE_SECONDS = 1


def frame(content: bytes) -> bytes:
    return _LENGTH.pack(len(content)) + content


def read_frame(stream: BinaryIO) -> bytes | None:
    """None if the stream ends first."""
    if len(head := stream.read(_LENGTH.size)) < _LENGTH.size:
        return None
    content = stream.read(size := _LENGTH.unpack(head)[0])
    return content if len(content) == size else None


async def receive_frame(stream: asyncio.StreamReader) -> bytes | None:
    """None if the stream ends first."""
    try:
        return await stream.readexactly(_LENGTH.unpack(await stream.readexactly(_LENGTH.size))[0])
    except asyncio.IncompleteReadError, ConnectionError:
        return None


class FrameReader(asyncio.Protocol):
    def __init__(self, on_frame: Callable[[bytes], object]) -> None:
        self.closed = asyncio.Event()
        self._on_frame = on_frame
        self._buffer = bytearray()

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
            if len(buffer) < end:
                return
            content = bytes(buffer[_LENGTH.size : end])
            del buffer[:end]
            self._on_frame(content)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()

    async def wait_for_rest(self) -> None:
        """Read what an ended child sent. The wait is short, as its children may hold the socket."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.closed.wait(), _CLOSE_SECONDS)


def describe_exit(code: int) -> str:
    """`code` is negative for a signal."""
    if code >= 0:
        return f"exited with code {code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was ended by {names.get(-code, f'signal {-code}')}"


def kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def leave_signals_to_the_parent() -> None:
    """A terminal or a service manager signals a child too. Commands would inherit SIG_IGN."""
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: None)
    # A handler's own process pool ends its members by SIGTERM.
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
