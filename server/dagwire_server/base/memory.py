"""The server's one memory budget, which all its namespaces share."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator
from enum import IntEnum

from dagwire_server.base.errors import OverloadedError
from dagwire_server.base.limits import SMALL_RESERVATION_BYTES, UNCOUNTED_MEMORY_BYTES

_RESERVED_SHARE = 0.3
"""Reservations wait beyond this, which leaves room for the runs and for what is underestimated."""
_LEAD_SECONDS = 2
"""The lead passes on once its holder has not asked for it for this long."""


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
        self._leader, self._led_until = "", 0.0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    @property
    def free(self) -> int:
        return self.capacity - self.charged - self.reserved

    def charge(self, size: int, use: Use = Use.OTHER) -> None:
        """Count memory that is already in use. A negative size gives some back."""
        self.charged += size
        self.used[use] += size
        if size < 0:
            self._admit()

    def occupy(self, size: int) -> None:
        """Like `charge`, for memory that will soon be given back, so that others wait for it."""
        self.reserved += size
        self.occupied += size
        if size < 0:
            self._admit()

    def take_lead(self, run_id: str, now: float) -> bool:
        """While memory is short one large run at a time may grow, so that some run ends."""
        if run_id != self._leader and now < self._led_until:
            return False
        self._leader, self._led_until = run_id, now + _LEAD_SECONDS
        return True

    def leads(self, run_id: str, now: float) -> bool:
        return run_id == self._leader and now < self._led_until

    def yield_lead(self, run_id: str) -> None:
        if run_id == self._leader:
            self._led_until = 0

    @contextlib.asynccontextmanager
    async def reserve(self, size: int, *, patience: float | None = None) -> AsyncIterator[None]:
        """Wait, in order of arrival, until so much is free. Never nest two of these.

        A small reservation does not wait, and one that is too large for what is free goes ahead
        alone. After `patience` seconds it raises OverloadedError.
        """
        if size <= SMALL_RESERVATION_BYTES or (not self._waiting and self._fits(size)):
            self.reserved += size
        else:
            await self._wait(size, patience)
        try:
            yield
        finally:
            self.reserved -= size
            self._admit()

    async def _wait(self, size: int, patience: float | None) -> None:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((size, turn))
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
            size, turn = self._waiting[0]
            if not turn.done():
                if not self._fits(size):
                    return
                self.reserved += size
                turn.set_result(None)
            self._waiting.popleft()
