"""The wall clock, the ids that follow it, and a sleep that can be cut short."""

import asyncio
import contextlib
import secrets
import time

from dagwire_server.store.log import run_id_prefix


def now() -> int:
    """Unix microseconds. Timers are stored, so they need a clock that survives a restart."""
    return time.time_ns() // 1000


def new_run_id() -> str:
    return run_id_prefix(now()) + secrets.token_hex(6)


async def nap(woken: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await woken.wait()
    woken.clear()
