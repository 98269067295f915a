"""The server's memory over five million nodes, in runs of mixed sizes and types."""

import statistics

import uvloop

from benchmarks.report import at_most, report
from benchmarks.server import complete, connected
from benchmarks.setup import Setup
from benchmarks.timing import repeat
from benchmarks.workloads import chain, graph_of, scattered

MILLIONS, MOST_TIMES, IN_FLIGHT = 5, 1.1, 8
_MIX = [
    graph_of(scattered(850, 1), "noop"),
    graph_of(chain(50), "value", params={"run": "${{ run.id }}"}),
    graph_of(scattered(80, 2), "nothing"),
    graph_of(scattered(15, 1), "echo", params={"key": "${{ node.key }}"}, timeout="1h"),
    graph_of(chain(4), "nothing"),
    graph_of(chain(1), "fail", allow_failure=True),
]
_RUNS_PER_MILLION = len(_MIX) * 10**6 // sum(len(graph["nodes"]) for graph in _MIX)


def compare(setup: Setup) -> bool:
    medians = uvloop.run(_measure(setup))
    header = [f"million {number + 1}" for number in range(MILLIONS)]
    # The first million fills the caches, which are bounded.
    row = ["median MB", *medians, at_most(medians[-1] / medians[1], MOST_TIMES)]
    return report(["nodes", *header, "the last, times the second"], [row])


async def _measure(setup: Setup) -> list[float]:
    samples, medians = [], []
    async with connected(setup.new_store()) as (server, client):

        async def run(at: int) -> None:
            await complete(client, _MIX[at % len(_MIX)])
            samples.append(server.megabytes())

        for _ in range(MILLIONS):
            await repeat(_RUNS_PER_MILLION, IN_FLIGHT, run)
            medians.append(statistics.median(samples[-_RUNS_PER_MILLION:]))
    return medians
