"""Large files and bodies, and services that never answer."""

import asyncio
import contextlib
import hashlib
import random

from aiohttp import web

from dagwire_server.base.limits import MIB
from tests.graphs import graph, node

_BLOCK = random.Random(0).randbytes(MIB // 2).hex().encode()
_REACH = "--allow-host", "127.0.0.1"


@contextlib.asynccontextmanager
async def _site():
    """`/N` is N MiB of text, with no length if `chunked` is asked for. `/0` never answers."""

    async def answer(request):
        if not (blocks := int(request.path[1:])):
            await asyncio.Event().wait()
        response = web.StreamResponse()
        response.content_length = None if "chunked" in request.query else blocks * MIB
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            for _ in range(blocks):
                await response.write(_BLOCK)
        return response

    runner = web.ServerRunner(web.Server(answer, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096).start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def _complete(trial, server, plan, items=None):
    async with server.client() as client:
        run = await client.run(plan, {"items": items})
    trial.require(run.status == "completed", f"the run ended as {run.status}: {run.error}")
    return run


def _fan_out(kind, params):
    return graph(node("each", kind, params, for_each="${{ input.items }}"), output="done")


async def case_pipeline(trial):
    """A file of 2 GiB passes from `http` through `shell` to `file`."""
    blocks = trial.size(2048, 64)
    async with _site() as url, trial.server("--allow-shell", *_REACH, cap=300 * 10**6) as server:
        copy = {"command": "cat", "stdin": "${{ nodes.get.output.body }}", "encoding": "blob"}
        write = {"action": "write", "path": "out", "content": "${{ nodes.copy.output.stdout }}"}
        get = node("get", "http", {"url": f"{url}/{blocks}", "response": "blob"})
        await _complete(
            trial, server, graph(get, node("copy", "shell", copy), node("put", "file", write))
        )
    expected = hashlib.sha256()
    for _ in range(blocks):
        expected.update(_BLOCK)
    with (server.workspace / "out").open("rb") as file:
        intact = hashlib.file_digest(file, "sha256").digest() == expected.digest()
    trial.require(intact, "the file did not arrive byte for byte")
    trial.counts["MiB moved"] = blocks


async def case_bodies(trial):
    """300 responses of 20 MiB become values. Half of them do not say how long they are."""
    count = trial.counts["responses"] = trial.size(300, 30)
    async with _site() as url, trial.server(*_REACH) as server:
        urls = [f"{url}/20{'?chunked' * (at % 2)}" for at in range(count)]
        await _complete(trial, server, _fan_out("http", {"url": "${{ item }}"}), urls)


async def case_local_data(trial):
    """Files of 20 MiB are read as values, and as much is printed. One of 50 MB is too large."""
    count = trial.counts["of each"] = trial.size(100, 10)
    async with trial.server("--allow-shell") as server:
        (server.workspace / "text").write_bytes(_BLOCK * 20)
        (server.workspace / "large").write_bytes(_BLOCK * 48)
        read = _fan_out("file", {"action": "read", "path": "${{ item }}"})
        await _complete(trial, server, read, ["large", *["text"] * count])
        printing = _fan_out("shell", {"command": "cat", "args": ["${{ item }}"]})
        await _complete(trial, server, printing, ["text"] * count)


async def case_silence(trial):
    """Thousands of calls to a service that never answers all wait at once, and then end."""
    count, silence_ms = trial.size((3000, 20_000), (300, 2000))
    limit = f"--limit=network_silence_ms={silence_ms}"
    async with _site() as url, trial.server(limit, *_REACH) as server, server.client() as client:
        calls = [
            node(f"n{at}", "http", {"url": f"{url}/0"}, allow_failure=True) for at in range(count)
        ]
        async with asyncio.timeout(silence_ms / 1000 + 30):
            run = await client.get((await client.run(graph(*calls))).id)
    ended = sum("was silent" in each.error.message for each in run.nodes.values())
    trial.require(ended == count, f"only {ended:,} of {count:,} calls ended by their silence")
    trial.counts["silent calls"] = ended
