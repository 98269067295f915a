"""The four workloads in each language: its client, and one worker of its own in another process.

The TypeScript and Go programs have two modes. `worker CAPACITY` serves the type `remote`. `client`
reads lines: one with a graph stores it, and one with a stored graph's index starts a run, whose
status it prints at the end. Their times include that trip through the pipes.
"""

import asyncio
import contextlib
import json
import multiprocessing
import os
import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import uvloop

import dagwire
from benchmarks.engines import _measure_peer, _readable
from benchmarks.report import print_table, verdict
from benchmarks.server import serving
from benchmarks.workloads import WORKLOADS, Shape, measure
from tests.clients import go, typescript

_CAPACITY = "256"
# The least multiple of a peer's throughput, for the Python worker.
TARGETS = {
    "langgraph": {"single": 1.5, "chain": 1.2, "fan": 10, "many": 5},
    "temporal_activities": dict.fromkeys(WORKLOADS, 20),
}


def compare(peers: Sequence[str]) -> bool:
    programs = {
        "TypeScript": typescript.built("benchmark/main.js"),
        "Go": [go.build("benchmark", "build", "./internal/benchmark")],
    }
    rates = {"Python": uvloop.run(_measure_python())}
    rates |= {name: uvloop.run(_measure_program(program)) for name, program in programs.items()}
    rivals = [name for name in TARGETS if name.startswith(tuple(peers))]
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        rates |= zip(rivals, pool.map(_measure_peer, rivals), strict=True)

    print_table(
        ["client and worker", "single, ms", "chain, ms", "fan, ms", "many, nodes/s"],
        [[name, *map(_readable, figures, figures.values())] for name, figures in rates.items()],
    )
    rows, all_met = [], True
    for rival in rivals:
        rows.append([rival])
        for name, target in TARGETS[rival].items():
            ratio = rates["Python"][name] / rates[rival][name]
            rows[-1].append(verdict(f"{ratio:.3g}", str(target), ratio >= target))
            all_met &= ratio >= target
    print_table(["Python, times", *WORKLOADS], rows)
    return all_met


async def _measure_python() -> dict[str, float]:
    plugin = str(Path(__file__).with_name("worker_plugin.py"))
    worker = [sys.executable, "-m", "dagwire_cli", "worker", "--plugin", plugin, "--capacity"]
    async with _served_by(worker) as (client, _):

        async def run_graph(shape: Shape) -> None:
            run = await client.run(_graph(shape))
            assert run.status == "completed", run.error

        return await measure(run_graph)


async def _measure_program(program: list[str]) -> dict[str, float]:
    async with _served_by([*program, "worker"]) as (_, env):
        client = await asyncio.create_subprocess_exec(
            *program, "client", env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        requests, statuses, turn = client.stdin, client.stdout, asyncio.Lock()
        assert requests and statuses
        index_by_size = {}
        for index, workload in enumerate(WORKLOADS.values()):
            requests.write(json.dumps(_graph(workload.shape)).encode() + b"\n")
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
    worker: list[str],
) -> AsyncIterator[tuple[dagwire.AsyncClient, dict[str, str]]]:
    """A client of a new server with this worker, and the environment that leads others there."""
    with serving() as server:
        env = {**os.environ, "DAGWIRE_SERVER": server.address, "DAGWIRE_TOKEN": server.token}
        with subprocess.Popen([*worker, _CAPACITY], env=env) as process:
            try:
                async with dagwire.AsyncClient(server.address, token=server.token) as client:
                    while "remote" not in [kind.name for kind in await client.types()]:
                        assert process.poll() is None, "the worker exited"
                        await asyncio.sleep(0.05)
                    yield client, env
            finally:
                process.terminate()


def _graph(shape: Shape) -> dict[str, Any]:
    return {
        "nodes": [
            {"id": node, "type": "remote", "depends_on": dependencies}
            for node, dependencies in shape.items()
        ]
    }
