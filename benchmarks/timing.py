"""The ways in which calls are repeated and timed."""

import asyncio
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable

ROUNDS = 5


async def milliseconds(call: Awaitable[object]) -> float:
    start = time.perf_counter()
    await call
    return 1000 * (time.perf_counter() - start)


async def alternate(*sides: Callable[[], Awaitable[object]], rounds: int = ROUNDS) -> list[float]:
    """Each side's median in ms, after a round to warm up. They take turns, to share any noise."""
    times = [[await milliseconds(side()) for side in sides] for _ in range(1 + rounds)]
    return [statistics.median(side) for side in zip(*times[1:], strict=True)]


async def drain(items: AsyncIterator[object]) -> None:
    async for _ in items:
        pass


async def repeat(count: int, in_flight: int, call: Callable[[int], Awaitable[object]]) -> None:
    tickets = iter(range(count))

    async def partition() -> None:
        for ticket in tickets:
            await call(ticket)

    await asyncio.gather(*(partition() for _ in range(in_flight)))
