"""Four graphs of nodes that do nothing, and the one way in which every system is timed on them."""

import asyncio
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple, TypeAlias

Shape: TypeAlias = dict[str, list[str]]
"""Each node's dependencies, in an order that respects them."""
RunGraph: TypeAlias = Callable[[Shape], Awaitable[None]]

ROUNDS = 5
LEAST_SECONDS = 3
"""Short rounds are repeated, so that a moment of noise cannot decide a figure."""


class Workload(NamedTuple):
    shape: Shape
    runs: int
    in_flight: int = 1


def chain(length: int) -> Shape:
    return {f"n{at}": [f"n{at - 1}"] if at else [] for at in range(length)}


def fan(width: int) -> Shape:
    middle = {f"n{at}": ["split"] for at in range(width)}
    return {"split": [], **middle, "join": [*middle]}


WORKLOADS = {
    "single": Workload(chain(1), runs=50),
    "chain": Workload(chain(100), runs=3),
    "fan": Workload(fan(1000), runs=2),
    "many": Workload(fan(8), runs=200, in_flight=32),
}


def in_layers(shape: Shape) -> list[list[str]]:
    """For systems whose workflows are code, and have no edges."""
    depths: dict[str, int] = {}
    layers: dict[int, list[str]] = {}
    for node, dependencies in shape.items():
        depths[node] = max((depths[each] + 1 for each in dependencies), default=0)
        layers.setdefault(depths[node], []).append(node)
    return [*layers.values()]


async def measure(run_graph: RunGraph) -> dict[str, float]:
    """Nodes per second on each workload: the median of the rounds, after one to warm up."""
    rates = {}
    for name, workload in WORKLOADS.items():
        await _rate(run_graph, workload)
        rounds, start = [], time.perf_counter()
        while len(rounds) < ROUNDS or time.perf_counter() < start + LEAST_SECONDS:
            rounds.append(await _rate(run_graph, workload))
        rates[name] = statistics.median(rounds)
    return rates


async def _rate(run_graph: RunGraph, workload: Workload) -> float:
    tickets = iter(range(workload.runs))

    async def lane() -> None:
        for _ in tickets:
            await run_graph(workload.shape)

    start = time.perf_counter()
    await asyncio.gather(*(lane() for _ in range(workload.in_flight)))
    return workload.runs * len(workload.shape) / (time.perf_counter() - start)
