"""Very large graphs: the memory that one takes, and how long others wait while one runs."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable
from pathlib import Path

import grpc
import uvloop
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

from benchmarks.report import at_most, report
from benchmarks.server import Server, complete, connected
from benchmarks.setup import Setup
from benchmarks.timing import milliseconds
from benchmarks.workloads import chain, fan, graph_of, scattered

LARGE, MOST_MEGABYTES = 100_000, 400
LARGEST, MOST_WAIT_MS = 250_000, 250
_PROBE_PAUSE_SECONDS = 0.02
_SHAPES = {"two random dependencies each": lambda n: scattered(n, 2), "a fan": lambda n: fan(n - 2)}


def compare(setup: Setup) -> bool:
    rows = []
    for title, shape in _SHAPES.items():
        # As text, so that encoding it does not hold up this process's probes.
        large, largest = (json.dumps(graph_of(shape(n), "nothing")) for n in (LARGE, LARGEST))
        peak = uvloop.run(_peak_of(setup, large))
        taken, *waits = uvloop.run(_waits_beside(setup, largest))
        slowest = (at_most(each, MOST_WAIT_MS) for each in waits)
        rows.append([title, at_most(peak, MOST_MEGABYTES), taken / 1000, *slowest])
    header = ["plugin nodes", f"peak with {LARGE:,}, MB", f"{LARGEST:,}, s"]
    return report([*header, "slowest health check, ms", "slowest small run, ms"], rows)


async def _peak_of(setup: Setup, document: str) -> float:
    async with connected(setup.new_store()) as (server, client):
        await complete(client, document)
        return _peak_megabytes(server)


def _peak_megabytes(server: Server) -> float:
    """Linux's own high-water mark, which no sampling can miss."""
    (kibibytes,) = re.findall(
        r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text()
    )
    return int(kibibytes) * 1024 / 10**6


async def _waits_beside(setup: Setup, document: str) -> list[float]:
    small = graph_of(chain(3), "nothing")
    async with (
        connected(setup.new_store()) as (server, client),
        grpc.aio.insecure_channel(server.address) as channel,
    ):
        check = HealthStub(channel).Check
        probes = [lambda: check(HealthCheckRequest()), lambda: complete(client, small)]
        for probe in probes:
            await probe()

        async def slowest(probe: Callable[[], Awaitable[object]]) -> float:
            waits = []
            while not running.done():
                waits.append(await milliseconds(probe()))
                await asyncio.sleep(_PROBE_PAUSE_SECONDS)
            return max(waits)

        running = asyncio.create_task(milliseconds(complete(client, document)))
        return await asyncio.gather(running, *map(slowest, probes))
