"""The server's one memory budget, which all its namespaces share."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator
from contextvars import ContextVar
from enum import IntEnum

from dagwire_server.base.errors import OverloadedError
from dagwire_server.base.limits import SMALL_RESERVATION_BYTES, UNCOUNTED_MEMORY_BYTES
from dagwire_server.base.turns import Lead, Line

_RESERVED_SHARE = 0.3
"""Reservations wait beyond this, which leaves room for the runs and for what is underestimated."""


class _Hold:
    has_ended = False


_HOLDS: ContextVar[tuple[_Hold, ...]] = ContextVar("holds", default=())
"""The reservations under which a task works: its own, and those of the task that started it."""


def work_apart() -> None:
    """For a background task, which the reservation of whoever started it does not cover."""
    _HOLDS.set(())


class Use(IntEnum):
    OTHER = 0
    RUNS = 1
    ATTEMPTS = 2
    VALUES = 3
    VIEWS = 4


class MemoryBudget:
    """Counts what is said to be in use, since a process seldom gives freed memory back.

    Use it only on the engines' event loop.
    """

    def __init__(self, memory_bytes: int) -> None:
        self.capacity = max(memory_bytes - UNCOUNTED_MEMORY_BYTES, memory_bytes // 4)
        self.charged = 0
        """Held for as long as its owner needs, such as the runs that are in memory."""
        self.reserved = 0
        """Held by work that will soon end, and that others can therefore wait for."""
        self.occupied = 0
        """The part of `reserved` that is in use already: values that wait for their commits."""
        self.used = [0] * len(Use)
        """What is charged, by its use."""
        self.lead = Lead()
        self.attempt_line = Line()
        """The runs whose large attempts wait for room."""
        self.large_types: set[str] = set()
        """The node types that have given a large output in this server."""
        self._waiting: dict[int, deque[tuple[int, asyncio.Future[None]]]] = {}
        """By the bit length of their size. These take turns, so one fan-out blocks few others."""

    @property
    def free(self) -> int:
        return self.capacity - self.charged - self.reserved

    def charge(self, size: int, use: Use = Use.OTHER) -> None:
        """Count memory that is already in use. A negative size gives some back."""
        self.charged += size
        self.used[use] += size
        if size < 0 and self._waiting:
            self._admit()

    def occupy(self, size: int) -> None:
        """Like `charge`, for memory that will soon be given back, so that others wait for it."""
        self.reserved += size
        self.occupied += size
        if size < 0:
            self._admit()

    @contextlib.asynccontextmanager
    async def reserve(self, size: int, *, patience: float | None = None) -> AsyncIterator[None]:
        """Wait until so much is free, behind those of about its size that came before.

        A small reservation does not wait, and one that is too large for what is free goes ahead
        alone. Nor does one wait inside another, since that might be what it waits for. After
        `patience` seconds it raises OverloadedError.
        """
        outer = [hold for hold in _HOLDS.get() if not hold.has_ended]
        if outer or size <= SMALL_RESERVATION_BYTES or (not self._waiting and self._fits(size)):
            self.reserved += size
        else:
            await self._wait(size, patience)
        _HOLDS.set((*outer, hold := _Hold()))
        try:
            yield
        finally:
            hold.has_ended = True
            self.reserved -= size
            self._admit()

    async def _wait(self, size: int, patience: float | None) -> None:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(size.bit_length(), deque()).append((size, turn))
        try:
            async with asyncio.timeout(patience):
                await turn
        except BaseException as error:
            if turn.done() and not turn.cancelled():
                self.reserved -= size
            turn.cancel()
            self._admit()
            if isinstance(error, TimeoutError):
                raise OverloadedError("the server is near its limit of memory_bytes") from None
            raise

    def _fits(self, size: int) -> bool:
        has_room = size <= self.free and self.reserved <= self.capacity * _RESERVED_SHARE
        return has_room or self.reserved <= SMALL_RESERVATION_BYTES

    def _admit(self) -> None:
        while self._waiting:
            size, turn = (queue := self._waiting[scale := next(iter(self._waiting))])[0]
            if not turn.done():
                if not self._fits(size):
                    return
                self.reserved += size
                turn.set_result(None)
            queue.popleft()
            del self._waiting[scale]
            if queue:
                self._waiting[scale] = queue
