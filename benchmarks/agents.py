"""500 agents of three streamed turns, beside reading the same streams with bare aiohttp.

Run as a module, it is the model: it streams a reply of 100 chunks in 2 s, on the given port.
"""

import asyncio
import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import aiohttp
import psutil
import uvloop
from aiohttp import web

import dagwire
from benchmarks.report import at_most, report
from benchmarks.server import complete, connected, free_address
from benchmarks.setup import Setup, Store
from benchmarks.timing import milliseconds

AGENTS, TURNS, CHUNKS, TURN_SECONDS = 500, 3, 100, 2
AGENT = {
    "nodes": [
        {
            "id": "agent",
            "type": "agent",
            "params": {"prompt": "Look it up.", "tools": [{"type": "value", "name": "look"}]},
        }
    ]
}
SMALL = {"nodes": [{"id": "a", "type": "noop"}]}


def compare(setup: Setup) -> bool:
    with _model() as url:
        rows = uvloop.run(_measure(url, setup.new_store()))
    header = [f"{AGENTS} agents", "s", "times bare aiohttp", "small run, p95 ms", "CPU s"]
    return report([*header, "of which the engine"], rows)


async def _measure(url: str, store: Store) -> list[list[object]]:
    bare = await milliseconds(_read_bare(url))
    rows: list[list[object]] = [["bare aiohttp", bare / 1000, "", "", "", ""]]
    with tempfile.TemporaryDirectory() as folder:
        services = Path(folder, "services.toml")
        services.write_text(f'[providers.local]\nbase_url = "{url}"\ndefault_model = "any"\n')
        async with connected(store, "--services", str(services)) as (server, client):
            for name in ("a new server", "again"):
                before, waits = _cpu_seconds(server.process), list[float]()
                probe = asyncio.create_task(_probe(client, waits))
                runs = (complete(client, AGENT) for _ in range(AGENTS))
                took = await milliseconds(asyncio.gather(*runs))
                probe.cancel()
                after = _cpu_seconds(server.process)
                slow = at_most(statistics.quantiles(waits, n=20)[-1], 100)
                used = [now - then for now, then in zip(after, before, strict=True)]
                rows.append([name, took / 1000, at_most(took / bare, 2), slow, *used])
    return rows


async def _probe(client: dagwire.AsyncClient, waits: list[float]) -> None:
    while True:
        await asyncio.sleep(0.1)
        waits.append(await milliseconds(complete(client, SMALL)))


def _cpu_seconds(engine: psutil.Process) -> tuple[float, float]:
    """With its model processes, and without."""
    own, *others = (sum(each.cpu_times()[:2]) for each in (engine, *engine.children()))
    return own + sum(others), own


async def _read_bare(url: str) -> None:
    async def converse() -> None:
        for turn in range(TURNS):
            body = {"messages": [{"role": "tool"}] * turn}
            async with session.post(f"{url}/chat/completions", json=body) as response:
                async for _ in response.content:
                    pass

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(converse() for _ in range(AGENTS)))


@contextlib.contextmanager
def _model() -> Iterator[str]:
    address = free_address()
    command = [sys.executable, "-m", __name__, address.partition(":")[2]]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        try:
            process.stdout.readline()
            yield f"http://{address}/v1"
        finally:
            process.kill()


def _event(delta: Any, reason: str | None = None, **more: Any) -> bytes:
    choice = {"index": 0, "delta": delta, "finish_reason": reason}
    chunk = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "any"}
    return f"data: {json.dumps({**chunk, 'choices': [choice], **more})}\n\n".encode()


async def _reply(request: web.Request) -> web.StreamResponse:
    turn = sum(each["role"] == "tool" for each in (await request.json())["messages"])
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    start, word = time.monotonic(), _event({"content": "word "})
    for count in range(1, CHUNKS + 1):
        await asyncio.sleep(start + count * TURN_SECONDS / CHUNKS - time.monotonic())
        await response.write(word)
    call = {"index": 0, "id": f"call_{turn}", "function": {"name": "look", "arguments": "{}"}}
    last = ({"tool_calls": [call]}, "tool_calls") if turn + 1 < TURNS else ({}, "stop")
    usage = {"prompt_tokens": 10, "completion_tokens": CHUNKS}
    await response.write_eof(_event(*last, usage=usage) + b"data: [DONE]\n\n")
    return response


if __name__ == "__main__":
    (app := web.Application()).router.add_post("/v1/chat/completions", _reply)
    web.run_app(
        app,
        host="127.0.0.1",
        port=int(sys.argv[1]),
        backlog=4096,
        access_log=None,
        print=lambda text: print(text, flush=True),
        loop=uvloop.new_event_loop(),
    )
