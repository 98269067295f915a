"""A file as a child's standard input or output. The slower side sets the pace."""

import asyncio
import fcntl
import os
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from typing import IO, Any

from dagwire.file_values import OpenFile
from dagwire_server.base.limits import KIB

_PIPE_BYTES = 256 * KIB


async def feed(pipe: IO[bytes], file: OpenFile) -> None:
    """Leaves the pipe open, since a child takes its closing for the end of the file."""
    loop, descriptor = asyncio.get_running_loop(), _prepared(pipe)
    with suppress(BrokenPipeError):  # A command need not read all of its input.
        async for chunk in file:
            unsent = memoryview(chunk)
            while unsent:
                await _ready(loop.add_writer, loop.remove_writer, descriptor)
                with suppress(BlockingIOError):
                    unsent = unsent[os.write(descriptor, unsent) :]


async def drain(
    pipe: IO[bytes], exited: asyncio.Future[int], linger: float
) -> AsyncGenerator[bytes]:
    """Once the child has exited, its helpers may keep us waiting for `linger` seconds in all.

    The time that the store takes does not count, or a slow one would cut the file short.
    """
    loop, descriptor = asyncio.get_running_loop(), _prepared(pipe)
    while True:
        if exited.done():
            began = loop.time()
            with suppress(TimeoutError):
                async with asyncio.timeout(max(linger, 0)):
                    await _ready(loop.add_reader, loop.remove_reader, descriptor)
            linger -= loop.time() - began
        else:
            await _ready(loop.add_reader, loop.remove_reader, descriptor, exited)
        try:
            chunk = os.read(descriptor, _PIPE_BYTES)
        except BlockingIOError:
            if linger > 0:
                continue
            return
        if not chunk:
            return
        yield chunk


def _prepared(pipe: IO[bytes]) -> int:
    os.set_blocking(pipe.fileno(), False)
    with suppress(OSError, AttributeError):  # Only Linux can, and only within the user's quota.
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    return pipe.fileno()


async def _ready(
    watch: Callable[..., object],
    unwatch: Callable[[int], object],
    descriptor: int,
    unless: asyncio.Future[Any] | None = None,
) -> None:
    ready = asyncio.Event()

    def wake(*_: object) -> None:
        ready.set()

    watch(descriptor, wake)
    if unless:
        unless.add_done_callback(wake)
    try:
        await ready.wait()
    finally:
        unwatch(descriptor)
        if unless:
            unless.remove_done_callback(wake)
