"""Graphs of nodes that do nothing, and the one way in which every system is timed on four."""

import random
import statistics
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from benchmarks.timing import ROUNDS, milliseconds, repeat

type Shape = dict[str, list[str]]
"""Each node's dependencies, in an order that respects them."""
type RunGraph = Callable[[Shape], Awaitable[None]]
type Rates = dict[str, float]
"""Nodes per second, by workload."""

TITLES = {"nothing": "plugin handler", "noop": "pure type"}
LEAST_SECONDS = 2
"""Short rounds are repeated, so that a moment of noise cannot decide a figure."""
MOST_SECONDS = 10
"""A slow system starts no more rounds of a workload after this."""


class Workload(NamedTuple):
    shape: Shape
    runs: int
    in_flight: int = 1


def chain(length: int) -> Shape:
    return {f"n{at}": [f"n{at - 1}"] if at else [] for at in range(length)}


def fan(width: int) -> Shape:
    middle = {f"n{at}": ["split"] for at in range(width)}
    return {"split": [], **middle, "join": [*middle]}


def scattered(size: int, dependencies: int) -> Shape:
    """Each node depends on so many earlier ones, chosen at random but alike in every run."""
    sample = random.Random(size).sample
    return {
        f"n{at}": [f"n{each}" for each in sample(range(at), min(at, dependencies))]
        for at in range(size)
    }


def graph_of(shape: Shape, node_type: str, **fields: object) -> dict[str, Any]:
    return {
        "nodes": [
            {"id": node, "type": node_type, "depends_on": dependencies, **fields}
            for node, dependencies in shape.items()
        ]
    }


def for_each(items: int) -> dict[str, Any]:
    graph = graph_of(chain(1), "nothing", for_each="input.items", params="${{ item }}")
    return graph | {"input": {"items": [*range(items)]}}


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


async def measure(run_graph: RunGraph) -> Rates:
    """The median of the rounds. The first only warms up, unless there was time for no other."""
    return {name: await _rate(run_graph, workload) for name, workload in WORKLOADS.items()}


async def _rate(run_graph: RunGraph, workload: Workload) -> float:
    shape, runs, in_flight = workload
    times, start = [], time.perf_counter()
    while time.perf_counter() < start + (LEAST_SECONDS if len(times) > ROUNDS else MOST_SECONDS):
        times.append(await milliseconds(repeat(runs, in_flight, lambda _: run_graph(shape))))
    return 1000 * runs * len(shape) / statistics.median(times[1:] or times)
