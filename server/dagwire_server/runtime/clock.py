"""The runtime's only source of time and randomness. Its timers are the event loop's."""

import asyncio
import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable
from random import Random, SystemRandom
from typing import NamedTuple

from dagwire_server.store.log import run_id_prefix

_DRAWS = 256


class Clock(NamedTuple):
    now: Callable[[], int]
    """Unix microseconds."""
    monotonic: Callable[[], float]
    """Seconds, for measuring intervals."""
    random: Random

    def new_run_id(self) -> str:
        return run_id_prefix(self.now()) + self.random.randbytes(6).hex()


def now() -> int:
    """Unix microseconds. Timers are stored, so they need a clock that survives a restart."""
    return time.time_ns() // 1000


class _BufferedRandom(SystemRandom):
    """Asks the system for many ids' bytes at once, since each call lets go of the GIL."""

    def __init__(self) -> None:
        super().__init__()
        self._drawn = defaultdict[int, list[bytes]](list)
        os.register_at_fork(after_in_child=self._drawn.clear)

    def randbytes(self, n: int) -> bytes:
        drawn = self._drawn[n]
        try:
            return drawn.pop()
        except IndexError:
            many = os.urandom(n * _DRAWS)
            drawn += [many[n * at : n * (at + 1)] for at in range(1, _DRAWS)]
            return many[:n]


SYSTEM_CLOCK = Clock(now, time.monotonic, _BufferedRandom())


async def nap(woken: asyncio.Event, seconds: float) -> bool:
    """Sleep until the event is set or the time is up. Gives whether it was set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await woken.wait()
    was_set = woken.is_set()
    woken.clear()
    return was_set
