"""Small graphs with large outputs or many nodes, which must complete within `memory_bytes`."""

import asyncio
import contextlib
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from dagwire_server.base.limits import MIB
from tests.graphs import graph, node
from tests.harness import until
from tests.scripted_worker import ScriptedWorker

_LOAD_SECONDS = 0.05
_IN_MEMORY = "SELECT 1 FROM runs WHERE run_id = ? AND wake_time = 0"


async def case_downloads(trial):
    """A fan-out of large downloads, with a crash on the way."""
    count, size = trial.size(300, 12), trial.size(20, 4) * MIB
    with _serving(size) as address:
        params = {"url": f"http://{address}/${{{{ item }}}}"}
        fetch = node("fetch", "http", params, for_each=[*range(count)])
        plan = graph(fetch, output="${{ nodes.fetch.output[*].status_code }}")
        async with trial.server("--allow-host", address) as server, server.client() as client:
            run = await client.submit(plan)
            await until(client.watch(run.id), "node_completed", f"fetch/{count // 4}")
            await server.crash()
            run = await client.wait(run.id)
            trial.require(run.output == [200] * count, f"the run is {run.status}: {run.error}")
            streamed = await _output_size(server, run.id, "fetch")
            trial.require(streamed > count * size, f"its output has only {streamed:,} bytes")
    trial.counts["MB downloaded"] = count * size // 10**6


async def case_many_fan_outs(trial):
    """Runs that are small as they are accepted, and then all grow at once."""
    runs, items = trial.size(50, 8), trial.size(100_000, 2000)
    nap = node("nap", "sleep", {"duration_ms": trial.size(10_000, 500)})
    fan = node("fan", "noop", for_each="input.items", depends_on="nap")
    plan = graph(
        nap,
        fan,
        name="large",
        input={"items": [0] * items},
        output="${{ length(nodes.fan.output) }}",
    )
    options = {"memory_bytes": 32 * MIB, "cap": 512 * MIB} if trial.short else {}
    async with trial.server(**options) as server, server.client() as client:
        ids = [(await client.submit(plan)).id for _ in range(runs)]
        await _until_ended(server, 1)
        await server.crash()
        await _until_ended(server, runs)
        for run_id in ids:
            run = await client.get(run_id, nodes=False)
            trial.require(run.output == items, f"a run is {run.status}: {run.error}")
    trial.counts["nodes"] = runs * items


async def case_held_outputs(trial):
    """Runs that have large outputs and go on, and then readers of one that has ended."""
    runs, count, size = 10, trial.size(20, 3), trial.size(20, 1) * MIB
    nodes = [node(f"n{at}", "big", {"size": size + at}) for at in range(count)]
    hold = node("ask", "human", {"prompt": "Go on?"}, depends_on=[each["id"] for each in nodes])
    nap = node("nap", "sleep", {"duration_ms": 1000}, depends_on="ask")
    plan = graph(*nodes, hold, nap, output="${{ length(nodes.n0.output) }}")
    async with trial.server() as server, server.client() as client:
        held = await asyncio.gather(*(client.run(plan) for _ in range(runs)))
        await asyncio.gather(*(client.approve(run.id, "ask") for run in held))
        await server.crash()
        ended = await asyncio.gather(*(client.wait(run.id) for run in held))
        read = await asyncio.gather(*(client.get(held[0].id, nodes=False) for _ in range(10)))
        trial.require({run.output for run in ended + read} == {size}, "an output is wrong")
    trial.counts["MB of outputs"] = runs * count * size // 10**6


async def case_adding_up(trial):
    """Outputs that are each small, and together pass `value_bytes` or the server's memory."""
    items, iterations = trial.size(1200, 200), trial.size(11_000, 100)
    vector = {"vector": [1 / (at + 3) for at in range(1536)]}
    embed = node("embed", "echo", vector, for_each=[*range(items)])
    until_last = f"iteration == {iterations - 1}"
    loop = node("loop", "big", {"size": 100_000}, until=until_last, max_iterations=iterations)
    async with trial.server() as server, server.client() as client:
        run = await client.run(graph(embed))
        trial.require(run.output == {"embed": [vector] * items}, f"the fan-out: {run.error}")
        run = await client.submit(graph(loop))
        await until(client.watch(run.id), "node_completed", f"loop/{iterations // 2}")
        await server.crash()
        if (await client.wait(run.id)).status == "failed":  # The crash interrupted an iteration.
            await client.retry(run.id)
        run = await client.wait(run.id)
        trial.require(run.output == {"loop": "x" * 100_000}, f"the loop: {run.error}")
    trial.counts |= {"vectors": items, "iterations": iterations}


async def case_absent_worker(trial):
    """A million items wait for a worker, and go on when it comes."""
    runs, items = 10, trial.size(100_000, 500)
    plan = graph(
        node("fan", "far", for_each="input.items"), name="large", input={"items": [0] * items}
    )
    async with trial.server(cap=400 * 10**6) as server, server.client() as client:
        await (await ScriptedWorker("far").connect(server)).hang_up()
        for _ in range(runs):
            await client.submit(plan)
        await _until_quiet(server)
        await server.crash()
        await _until_quiet(server)
        worker = await ScriptedWorker("far").connect(server)
        await worker.finish(await worker.assignment())
        await worker.hang_up()
    trial.counts["items queued"] = runs * items


async def case_long_history(trial):
    """A person answers a run that has left memory, after very many extensions."""
    count = trial.size(20_000, 400)
    async with trial.server() as server, server.client() as client:
        run = await client.submit(graph(open=True, idle_timeout=0))
        for start in range(0, count, 100):
            added = ([node(f"n{at}", "value", {"n": at})] for at in range(start, start + 100))
            await asyncio.gather(*(client.extend(run.id, nodes, wait=False) for nodes in added))
        await client.extend(run.id, [node("ask", "human", {"prompt": "Go on?"})])
        while not trial.short and server.query(_IN_MEMORY, run.id):
            await asyncio.sleep(1)
        began = time.monotonic()
        await client.approve(run.id, "ask")
        seconds = time.monotonic() - began
        trial.require(trial.short or seconds < _LOAD_SECONDS, f"the answer took {seconds:.3f} s")
        run = await client.close_run(run.id)
        trial.require(len(run.output or ()) == count + 1, f"the run is {run.status}: {run.error}")
    trial.counts |= {"extensions": count, "ms to answer": round(seconds * 1000)}


async def _records(server):
    async with server.raw() as raw:
        return (await raw.ListRuns(name="large")).runs


async def _until_quiet(server):
    """Until no large run has grown for a second."""
    before = None
    while before != (before := [run.node_count for run in await _records(server)]):
        await asyncio.sleep(1)


async def _until_ended(server, count):
    """It goes by the listing, since a watch of millions of events would itself be the load."""
    while sum(bool(run.end_unix_micros) for run in await _records(server)) < count:
        await asyncio.sleep(0.2)


async def _output_size(server, run_id, node_id):
    async with server.raw() as raw:
        return sum(
            [len(each.chunk) async for each in raw.ReadOutput(run_id=run_id, node_id=node_id)]
        )


@contextlib.contextmanager
def _serving(size):
    """Each path has a body of its own, so that the store cannot share them."""
    filler = b"x" * size

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with contextlib.suppress(ConnectionError):
                self.send_response(200)
                self.send_header("Content-Length", str(len(self.path) + size))
                self.end_headers()
                self.wfile.write(self.path.encode())
                self.wfile.write(filler)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
