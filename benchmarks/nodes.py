"""`http` and `shell` nodes beside the bare calls that they make, at the same concurrency."""

import asyncio
import contextlib
import multiprocessing
import socket
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import aiohttp
from aiohttp import web

import dagwire
from benchmarks.report import print_table, verdict
from benchmarks.server import serving
from benchmarks.workloads import ROUNDS
from dagwire_server.limits import Limits

HTTP_NODES, HTTP_TARGET = 1000, 1.5
SHELL_NODES, SHELL_TARGET = 500, 1.3


def compare() -> bool:
    with _site() as url:
        # The standard loop starts processes faster than uvloop does.
        results = asyncio.run(_measure(url))
    rows = [
        [
            title,
            f"{ours:.0f}",
            f"{bare:.0f}",
            verdict(f"{ours / bare:.2f}", str(most), ours / bare <= most),
        ]
        for title, (ours, bare), most in results
    ]
    print_table(["work", "Dagwire, ms", "bare, ms", "ratio"], rows)
    return all(ours / bare <= most for _, (ours, bare), most in results)


async def _measure(url: str) -> list[tuple[str, tuple[float, float], float]]:
    with serving("--allow-shell", "--allow-host", "127.0.0.1") as server:
        async with (
            dagwire.AsyncClient(server.address, token=server.token) as client,
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
        ):

            async def run(count: int, node_type: str, params: Callable[[int], Any]) -> None:
                nodes = [
                    {"id": f"n{at}", "type": node_type, "params": params(at)} for at in range(count)
                ]
                result = await client.run({"nodes": nodes})
                assert result.status == "completed", result.error

            async def get(at: int) -> None:
                async with session.get(f"{url}?n={at}") as response:
                    await response.json()

            async def shells() -> tuple[float, float]:
                return await _alternate(
                    lambda: run(SHELL_NODES, "shell", lambda at: {"command": "echo", "args": [at]}),
                    lambda: _repeat(SHELL_NODES, _echo),
                )

            http = await _alternate(
                lambda: run(HTTP_NODES, "http", lambda at: {"url": f"{url}?n={at}"}),
                lambda: _repeat(HTTP_NODES, get),
            )
            small = await shells()
            await run(1, "grow", lambda _: {"megabytes": 500})
            return [
                (f"{HTTP_NODES:,} `http` nodes", http, HTTP_TARGET),
                (f"{SHELL_NODES} `shell` nodes", small, SHELL_TARGET),
                ("the same in a 500 MB server", await shells(), SHELL_TARGET),
            ]


async def _alternate(*sides: Callable[[], Awaitable[None]]) -> tuple[float, float]:
    times: list[list[float]] = [[], []]
    for _ in range(1 + ROUNDS):
        for side, taken in zip(sides, times, strict=True):
            start = time.perf_counter()
            await side()
            taken.append(1000 * (time.perf_counter() - start))
    return statistics.median(times[0][1:]), statistics.median(times[1][1:])


async def _repeat(count: int, call: Callable[[int], Awaitable[None]]) -> None:
    tickets = iter(range(count))

    async def lane() -> None:
        for ticket in tickets:
            await call(ticket)

    await asyncio.gather(*(lane() for _ in range(Limits().running_nodes)))


async def _echo(at: int) -> None:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec("echo", str(at), stdout=pipe, stderr=pipe)
    await process.communicate()


@contextlib.contextmanager
def _site() -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = multiprocessing.get_context("spawn").Process(target=_serve, args=[listener])
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        finally:
            process.kill()


def _serve(listener: socket.socket) -> None:
    async def answer(_: web.Request) -> web.Response:
        return web.json_response({"ok": True})

    application = web.Application()
    application.router.add_get("/", answer)
    web.run_app(application, sock=listener, backlog=1024, print=None, access_log=None)
