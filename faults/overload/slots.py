"""Calls that hang, thousands that are slow, and a handler that holds the event loop."""

import asyncio
import contextlib
import time

import grpc
import psutil
from grpc_health.v1 import health_pb2, health_pb2_grpc

from dagwire_server.boot.tuning import allow_open_files
from tests.graphs import graph, node
from tests.scripted_worker import ScriptedWorker

_LOOPBACK = "--allow-host", "127.0.0.1"
_ANSWER = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_CALL_SECONDS = 2
_ALL_CALLS_SECONDS = 12


class _Service:
    """It answers each request after `seconds`, or never."""

    def __init__(self, seconds):
        self.url = ""
        self.open = self.most_open = 0
        self._seconds = seconds
        self._tasks = set()

    @contextlib.asynccontextmanager
    async def serving(self):
        allow_open_files()
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0, backlog=4096)
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        try:
            yield self
        finally:
            server.close()
            for task in self._tasks:
                task.cancel()

    def _accept(self, reader, writer):
        self._tasks.add(asyncio.create_task(self._answer(reader, writer)))

    async def _answer(self, reader, writer):
        self.open += 1
        self.most_open = max(self.most_open, self.open)
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            await reader.readuntil(b"\r\n\r\n")
            await (reader.read() if self._seconds is None else asyncio.sleep(self._seconds))
            writer.write(_ANSWER)
        self.open -= 1


def _calls(service, count):
    return graph(node("a", "http", {"url": service.url}, for_each=[*range(count)]))


async def case_silent_service(trial):
    """There are more calls than slots, in so many runs that no run's own share is reached."""
    slots, runs = trial.size(256, 32), trial.size(300, 40)
    async with (
        _Service(None).serving() as silent,
        _Service(0).serving() as healthy,
        trial.server(*_LOOPBACK, f"--limit=network_calls={slots}") as server,
        server.client() as client,
    ):
        for _ in range(runs):
            last = await client.submit(_calls(silent, 1))
        async with asyncio.timeout(30):
            run = await client.run(_calls(healthy, 50))
        trial.require(run.status == "completed", "calls to another service failed")
        reason = (await client.get(last.id)).nodes["a/0"].wait_reason
        trial.require("network_calls" in (reason or ""), f"a call that waits says {reason!r}")
        trial.counts["slots held"] = silent.most_open


async def case_slow_calls(trial):
    count = trial.size(5000, 400)
    async with (
        _Service(_CALL_SECONDS).serving() as service,
        trial.server(*_LOOPBACK) as server,
        server.client() as client,
    ):
        began = time.monotonic()
        run = await client.run(_calls(service, count))
        seconds = time.monotonic() - began
        cpu = psutil.Process(server.process.pid).cpu_times()
        trial.counts["ms of CPU"] = round((cpu.user + cpu.system) * 1000)
        trial.counts |= {"ms for all": round(seconds * 1000), "at once": service.most_open}
        trial.require(run.status == "completed", f"the calls ended as {run.status}: {run.error}")
        trial.require(trial.short or seconds < _ALL_CALLS_SECONDS, f"they took {seconds:.0f} s")


async def case_blocked_loop(trial):
    """Liveness is answered throughout, and a worker keeps its attempt past its lease."""
    seconds = trial.size(8, 2)
    flags = "--health=127.0.0.1:0", f"--limit=worker_lease_ms={seconds * 750}"
    async with trial.server(*flags) as server, server.client() as client:
        worker = await ScriptedWorker("far").connect(server)
        remote = await client.submit(graph(node("a", "far")))
        assignment = await worker.assignment()
        blocking = asyncio.create_task(client.run(graph(node("a", "block", {"seconds": seconds}))))
        address = server.wait_for_log("answering health checks")["address"]
        async with grpc.aio.insecure_channel(address) as channel:
            while not blocking.done():
                probe = health_pb2.HealthCheckRequest(service="liveness")
                answer = await health_pb2_grpc.HealthStub(channel).Check(probe, timeout=1)
                trial.require(answer.status == answer.SERVING, "liveness failed")
                await asyncio.sleep(0.2)
        await worker.finish(assignment)
        await client.wait(remote.id)
        ended = (await client.get(remote.id)).nodes["a"]
        trial.require((ended.status, ended.attempts) == ("completed", 1), "the worker was lost")
        await worker.hang_up()
        # The plugin holds up every run for as long as it blocks, and no longer.
        await asyncio.sleep(0.5)
        server.slowest_seconds -= seconds
