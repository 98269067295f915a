"""Bounds each namespace's uploads and downloads, and ends those whose client has gone silent."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Literal

from dagwire_server.base.errors import UnavailableError
from dagwire_server.base.limits import Limits
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.base.transfers import TransferPool

DISCONNECT = ContextVar[Callable[[], None]]("disconnect")
"""The transport's way to break off the stream that this task serves."""

_PATIENCE_SECONDS = 20
"""How long a transfer waits for its turn before it is asked to come back later."""


class TransferBuffers:
    def __init__(self, memory: MemoryBudget, limits: Limits) -> None:
        self._silence_ms = limits.network_silence_ms
        # Each direction has its own pool, since a handler may upload what it is downloading.
        self._pools = defaultdict[tuple[str, str], TransferPool](lambda: TransferPool(memory))

    def hold(
        self, namespace: str, direction: Literal["upload", "download"]
    ) -> contextlib.AbstractAsyncContextManager[None]:
        """Raises OverloadedError."""
        return self._pools[namespace, direction].hold(patience=_PATIENCE_SECONDS)

    async def receive[Message](self, read: Awaitable[Message]) -> Message:
        try:
            async with asyncio.timeout(self._silence_ms / 1000):
                return await read
        except TimeoutError:
            message = f"the upload was silent for {self._silence_ms:,} ms (network_silence_ms)"
            raise UnavailableError(message) from None

    @contextlib.contextmanager
    def sending(self) -> Iterator[None]:
        """A status would be queued behind the unread data, so a silent client is disconnected."""
        timer = asyncio.get_running_loop().call_later(self._silence_ms / 1000, DISCONNECT.get())
        try:
            yield
        finally:
            timer.cancel()
