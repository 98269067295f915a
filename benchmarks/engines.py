"""Dagwire beside LangGraph, DBOS and Temporal, on the four workloads."""

import importlib
import multiprocessing
import tempfile
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

import uvloop

import dagwire
from benchmarks.report import print_table, verdict
from benchmarks.server import serving
from benchmarks.workloads import WORKLOADS, Shape, measure

PEERS = ["langgraph", "dbos", "temporal"]
# The least multiple of the fastest peer's throughput, by node type.
TARGETS = {
    "nothing": {"single": 2, "chain": 3, "fan": 15, "many": 8},
    "noop": {"single": 2.5, "chain": 25, "fan": 40, "many": 15},
}
_TITLES = {"nothing": "Dagwire, plugin handler", "noop": "Dagwire, `noop`"}


def compare(peers: Sequence[str]) -> bool:
    ours = {kind: uvloop.run(measure_dagwire(kind)) for kind in TARGETS}
    # A process each, so that one peer's threads do not slow the next.
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        theirs = dict(zip(peers, pool.map(_measure_peer, peers), strict=True))

    rates = {**{_TITLES[kind]: figures for kind, figures in ours.items()}, **theirs}
    print_table(
        ["system", "single, ms", "chain, ms", "fan, ms", "many, nodes/s"],
        [[name, *map(_readable, figures, figures.values())] for name, figures in rates.items()],
    )
    rows, all_met = [], True
    for kind, targets in TARGETS.items():
        rows.append([_TITLES[kind]])
        for name, target in targets.items():
            ratio = ours[kind][name] / max(figures[name] for figures in theirs.values())
            rows[-1].append(verdict(f"{ratio:.3g}", str(target), ratio >= target))
            all_met &= ratio >= target
    print_table(["times the fastest peer", *WORKLOADS], rows)
    return all_met


async def measure_dagwire(node_type: str) -> dict[str, float]:
    with serving() as server:
        async with dagwire.AsyncClient(server.address, token=server.token) as client:

            async def run_graph(shape: Shape) -> None:
                nodes = [
                    {"id": node, "type": node_type, "depends_on": dependencies}
                    for node, dependencies in shape.items()
                ]
                run = await client.run({"nodes": nodes})
                assert run.status == "completed", run.error

            return await measure(run_graph)


def _measure_peer(name: str) -> dict[str, float]:
    peer = importlib.import_module(f"benchmarks.peers.{name}")
    with tempfile.TemporaryDirectory() as folder:
        rates: dict[str, float] = uvloop.run(peer.measure_in(folder))
    return rates


def _readable(workload: str, rate: float) -> str:
    if WORKLOADS[workload].in_flight > 1:
        return f"{rate:,.0f}"
    milliseconds = 1000 * len(WORKLOADS[workload].shape) / rate
    return f"{milliseconds:,.{2 if milliseconds < 10 else 0}f}"
