"""What bounds the files that are being moved: their size, and their memory."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from dagwire.authoring import NodeError
from dagwire_server.base.errors import OverloadedError
from dagwire_server.base.limits import FILE_TRANSFER_BYTES, Limits, over_limit
from dagwire_server.base.memory import MemoryBudget

_POOL_SHARE = 1 / 8
"""The part of the budget that one pool may take."""
_CHARGED_SHARE = 0.6
"""Once this part of the budget is charged, each pool moves one file at a time."""


def check_fits_file(what: str, size: int, limits: Limits) -> None:
    if size > limits.blob_bytes:
        message = over_limit(what, size, limits.blob_bytes, "blob_bytes")
        raise NodeError(message, reason="LIMIT_EXCEEDED", retryable=False)


class TransferPool:
    """One namespace's transfers of one kind.

    Their memory is charged and not reserved, so a slow transfer holds up only its own pool.
    """

    def __init__(self, memory: MemoryBudget) -> None:
        self._memory = memory
        self._held = 0
        self._queue = asyncio.Lock()
        self._freed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def hold(self, files: int = 1, *, patience: float | None = None) -> AsyncIterator[None]:
        """Wait in order of arrival. After `patience` seconds it raises OverloadedError."""
        size = files * FILE_TRANSFER_BYTES
        try:
            async with asyncio.timeout(patience), self._queue:
                while self._held and not self._fits(size):
                    self._freed.clear()
                    await self._freed.wait()
        except TimeoutError:
            message = "the namespace is moving as many files as memory_bytes allows"
            raise OverloadedError(message) from None
        self._held += size
        self._memory.charge(size)
        try:
            yield
        finally:
            self._held -= size
            self._memory.charge(-size)
            self._freed.set()

    def _fits(self, size: int) -> bool:
        memory = self._memory
        return (
            self._held + size <= memory.capacity * _POOL_SHARE
            and memory.charged + size <= memory.capacity * _CHARGED_SHARE
        )
