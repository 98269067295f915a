"""`http` and `shell` nodes beside the bare calls that they make, at the same concurrency."""

import asyncio
import contextlib
import multiprocessing
import socket
from collections.abc import Callable, Iterator
from typing import Any

import aiohttp
from aiohttp import web

from benchmarks.report import at_most, report
from benchmarks.server import complete, connected
from benchmarks.setup import Setup
from benchmarks.timing import alternate, repeat
from dagwire_server.base.limits import Limits

HTTP_NODES, HTTP_TARGET = 1000, 1.5
SHELL_NODES, SHELL_TARGET = 500, 1.3


def compare(setup: Setup) -> bool:
    with _site() as url:
        # The standard loop starts processes faster than uvloop does.
        results = asyncio.run(_measure(setup, url))
    rows = [
        [title, ours, bare, at_most(ours / bare, most)] for title, (ours, bare), most in results
    ]
    return report(["work", "Dagwire, ms", "bare, ms", "ratio"], rows)


async def _measure(setup: Setup, url: str) -> list[tuple[str, list[float], float]]:
    in_flight = Limits().running_nodes
    async with (
        connected(setup.new_store(), "--allow-shell", "--allow-host", "127.0.0.1") as (_, client),
        aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session,
    ):

        async def run(count: int, node_type: str, params: Callable[[int], Any]) -> None:
            nodes = [
                {"id": f"n{at}", "type": node_type, "params": params(at)} for at in range(count)
            ]
            await complete(client, {"nodes": nodes})

        async def get(at: int) -> None:
            async with session.get(f"{url}?n={at}") as response:
                await response.json()

        async def shells() -> list[float]:
            return await alternate(
                lambda: run(SHELL_NODES, "shell", lambda at: {"command": "echo", "args": [at]}),
                lambda: repeat(SHELL_NODES, in_flight, _echo),
            )

        http = await alternate(
            lambda: run(HTTP_NODES, "http", lambda at: {"url": f"{url}?n={at}"}),
            lambda: repeat(HTTP_NODES, in_flight, get),
        )
        small = await shells()
        await run(1, "grow", lambda _: {"megabytes": 500})
        return [
            (f"{HTTP_NODES:,} `http` nodes", http, HTTP_TARGET),
            (f"{SHELL_NODES} `shell` nodes", small, SHELL_TARGET),
            ("the same in a 500 MB server", await shells(), SHELL_TARGET),
        ]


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
