"""The runtime's only source of time and randomness. Its timers are the event loop's."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from random import Random, SystemRandom
from typing import NamedTuple

from dagwire_server.store.log import run_id_prefix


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


SYSTEM_CLOCK = Clock(now, time.monotonic, SystemRandom())


async def nap(woken: asyncio.Event, seconds: float) -> bool:
    """Sleep until the event is set or the time is up. Gives whether it was set."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await woken.wait()
    was_set = woken.is_set()
    woken.clear()
    return was_set
