"""A server with 100,000 runs that wait for approval, beside one with 100."""

import asyncio
import random
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import uvloop

import dagwire
from benchmarks.report import print_table, verdict
from benchmarks.server import Server, serving

FEW, MANY, SAMPLES = 100, 100_000, 50
IDLE_SECONDS = 35
"""Long enough for each of the server's periodic checks to run."""
_GRAPH = {
    "nodes": [
        {
            "id": "ask",
            "type": "human",
            "params": {"prompt": "Ship?", "approvers": ["ada"]},
            "timeout": "7d",
        }
    ]
}


def compare() -> bool:
    with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
        figures = uvloop.run(_measure(Path(few), Path(many)))
    rows = [[what, verdict(f"{got:,.2f}", str(most), got <= most)] for what, got, most in figures]
    print_table([f"with {MANY:,} runs waiting", "figure"], rows)
    return all(got <= most for _, got, most in figures)


async def _measure(few: Path, many: Path) -> list[tuple[str, float, float]]:
    with serving(folder=many) as server:
        many_ids = await _fill(server, MANY)
        process = psutil.Process(server.pid)
        megabytes = process.memory_info().rss / 10**6
        process.cpu_percent()
        await asyncio.sleep(IDLE_SECONDS)
        percent = process.cpu_percent()
        process.kill()

    start = time.perf_counter()
    with serving(folder=many) as large:
        ready = time.perf_counter() - start
        with serving(folder=few) as small:
            listing, own_listing, answering = await _ratios(
                (large, many_ids), (small, await _fill(small, FEW))
            )
    return [
        ("memory, MB", megabytes, 250),
        ("idle, % of a core", percent, 1),
        ("ready after `kill -9`, s", ready, 3),
        (f"a page of the inbox, times that with {FEW}", listing, 2),
        (f"one person's page, times that with {FEW}", own_listing, 2),
        (f"an answer, times that with {FEW}", answering, 2),
    ]


async def _fill(server: Server, count: int) -> list[str]:
    run_ids: list[str] = []
    tickets = iter(range(count))
    async with dagwire.AsyncClient(server.address, token=server.token) as client:

        async def lane() -> None:
            for _ in tickets:
                run_ids.append((await client.run(_GRAPH)).id)

        await asyncio.gather(*(lane() for _ in range(64)))
    return random.sample(run_ids, SAMPLES)


async def _ratios(*sides: tuple[Server, list[str]]) -> tuple[float, float, float]:
    async with AsyncExitStack() as stack:
        clients = [
            await stack.enter_async_context(dagwire.AsyncClient(server.address, token=server.token))
            for server, _ in sides
        ]

        async def ratio(call: Callable[[dagwire.AsyncClient, str], Awaitable[object]]) -> float:
            times: list[list[float]] = [[], []]
            for sample in range(SAMPLES):
                for client, (_, run_ids), taken in zip(clients, sides, times, strict=True):
                    start = time.perf_counter()
                    await call(client, run_ids[sample])
                    taken.append(time.perf_counter() - start)
            return statistics.median(times[0]) / statistics.median(times[1])

        return (
            await ratio(lambda client, _: anext(client.approvals())),
            await ratio(lambda client, _: anext(client.approvals(approver="grace"), None)),
            await ratio(lambda client, run_id: client.approve(run_id, "ask", by="ada")),
        )
