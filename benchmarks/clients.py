"""The four workloads in each language: its client, and one worker of its own in another process.

The TypeScript and Go programs have two modes. `worker CAPACITY` serves the type `remote`. `client`
reads lines: one with a graph stores it, and one with a stored graph's index starts a run, whose
status it prints at the end. Their times include that trip through the pipes.
"""

import asyncio
import contextlib
import json
import subprocess
from collections.abc import AsyncIterator
from pathlib import Path

import uvloop

import dagwire
from benchmarks.peers import rates_of
from benchmarks.report import report, report_times, times_as_fast
from benchmarks.server import DAGWIRE, connected, measure_type
from benchmarks.setup import Setup
from benchmarks.workloads import WORKLOADS, Rates, Shape, graph_of, measure
from tests.clients import go, typescript

_CAPACITY = "256"
# The least multiple of a peer's throughput, for the Python worker.
TARGETS = {
    "langgraph": {"single": 1.5, "chain": 1.2, "fan": 10, "many": 5},
    "temporal_activities": dict.fromkeys(WORKLOADS, 20),
}


def compare(setup: Setup) -> bool:
    programs = {
        "TypeScript": typescript.built("benchmark/main.js"),
        "Go": [go.build("benchmark", "build", "./internal/benchmark")],
    }
    rates = {"Python": uvloop.run(_measure_python(setup))}
    rates |= {name: uvloop.run(_measure_program(setup, each)) for name, each in programs.items()}
    rivals = {name: rates_of(name) for name in TARGETS if name.startswith(tuple(setup.peers))}
    report_times("client and worker", rates | rivals)
    rows = [[name, *times_as_fast(rates["Python"], rivals[name], TARGETS[name])] for name in rivals]
    return report(["Python, times", *WORKLOADS], rows)


async def _measure_python(setup: Setup) -> Rates:
    plugin = str(Path(__file__).with_name("worker_plugin.py"))
    worker = [DAGWIRE, "worker", "--plugin", plugin, "--capacity"]
    async with _served_by(setup, worker) as (client, _):
        return await measure_type(client, "remote")


async def _measure_program(setup: Setup, program: list[str]) -> Rates:
    async with _served_by(setup, [*program, "worker"]) as (_, env):
        client = await asyncio.create_subprocess_exec(
            *program, "client", env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        requests, statuses, turn = client.stdin, client.stdout, asyncio.Lock()
        assert requests and statuses
        index_by_size = {}
        for index, workload in enumerate(WORKLOADS.values()):
            requests.write(json.dumps(graph_of(workload.shape, "remote")).encode() + b"\n")
            index_by_size[len(workload.shape)] = index

        async def run_graph(shape: Shape) -> None:
            requests.write(b"%d\n" % index_by_size[len(shape)])
            async with turn:  # The runs in flight are alike, so any ending serves for this one.
                status = await statuses.readline()
            assert status == b"completed\n", status

        try:
            return await measure(run_graph)
        finally:
            requests.close()
            await client.wait()


@contextlib.asynccontextmanager
async def _served_by(
    setup: Setup,
    worker: list[str],
) -> AsyncIterator[tuple[dagwire.AsyncClient, dict[str, str]]]:
    """A client of a new server with this worker, and the environment that leads others there."""
    async with connected(setup.new_store()) as (server, client):
        with subprocess.Popen([*worker, _CAPACITY], env=server.environment) as process:
            try:
                while "remote" not in [kind.name for kind in await client.types()]:
                    assert process.poll() is None, "the worker exited"
                    await asyncio.sleep(0.05)
                yield client, server.environment
            finally:
                process.terminate()
