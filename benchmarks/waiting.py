"""A server with 100,000 runs that wait for approval, beside one with 100."""

import asyncio
import functools
import random
import time
from collections.abc import Awaitable, Callable

import uvloop

import dagwire
from benchmarks.report import at_most, report
from benchmarks.server import connected
from benchmarks.setup import Setup, Store
from benchmarks.timing import alternate, repeat

FEW, MANY, SAMPLES = 100, 100_000, 50
IDLE_SECONDS = 35
"""Long enough for each of the server's periodic checks to run."""
WAITING_GRAPH = {
    "nodes": [
        {
            "id": "ask",
            "type": "human",
            "params": {"prompt": "Ship?", "approvers": ["ada"]},
            "timeout": "7d",
        }
    ]
}


def compare(setup: Setup) -> bool:
    figures = uvloop.run(_measure(setup.new_store(), setup.new_store()))
    rows = [[what, at_most(got, most)] for what, got, most in figures]
    return report([f"with {MANY:,} runs waiting", "figure"], rows)


async def _measure(few: Store, many: Store) -> list[tuple[str, float, float]]:
    async with connected(many) as (server, client):
        many_ids = await _fill(client, MANY)
        megabytes = server.megabytes()
        server.process.cpu_percent()
        await asyncio.sleep(IDLE_SECONDS)
        percent = server.process.cpu_percent()
        server.process.kill()

    start = time.perf_counter()
    async with connected(many) as (_, large):
        ready = time.perf_counter() - start
        async with connected(few) as (_, small):
            run_ids = {large: many_ids, small: await _fill(small, FEW)}

            async def ratio(call: Callable[[dagwire.AsyncClient], Awaitable[object]]) -> float:
                sides = (functools.partial(call, client) for client in run_ids)
                with_many, with_few = await alternate(*sides, rounds=SAMPLES)
                return with_many / with_few

            listing = await ratio(lambda client: anext(client.approvals()))
            own_listing = await ratio(
                lambda client: anext(client.approvals(approver="grace"), None)
            )
            answering = await ratio(
                lambda client: client.approve(run_ids[client].pop(), "ask", by="ada")
            )
    return [
        ("memory, MB", megabytes, 250),
        ("idle, % of a core", percent, 1),
        ("ready after `kill -9`, s", ready, 3),
        (f"a page of the inbox, times that with {FEW}", listing, 2),
        (f"one person's page, times that with {FEW}", own_listing, 2),
        (f"an answer, times that with {FEW}", answering, 2),
    ]


async def _fill(client: dagwire.AsyncClient, count: int) -> list[str]:
    """Gives the runs' ids, shuffled."""
    run_ids: list[str] = []

    async def run(_: int) -> None:
        run_ids.append((await client.run(WAITING_GRAPH)).id)

    await repeat(count, 64, run)
    return random.sample(run_ids, count)
