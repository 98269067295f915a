"""Ten times the nodes, edges, items, runs and watchers, beside the smaller amount."""

import functools

import uvloop

from benchmarks.report import at_most, report
from benchmarks.server import complete, connected
from benchmarks.setup import Setup
from benchmarks.timing import alternate, repeat
from benchmarks.watchers import LARGE_RUNS, watched
from benchmarks.workloads import chain, for_each, graph_of, scattered

FACTOR, MOST_TIMES, ROUNDS = 10, 13, 3
_NODES_UNDER_EDGES = 2000
_GRAPHS = {
    "nodes with two random dependencies": (3000, lambda n: graph_of(scattered(n, 2), "nothing")),
    "`noop` nodes in a chain": (3000, lambda n: graph_of(chain(n), "noop")),
    f"edges among {_NODES_UNDER_EDGES:,} `noop` nodes": (
        30_000,
        lambda n: graph_of(scattered(_NODES_UNDER_EDGES, n // _NODES_UNDER_EDGES), "noop"),
    ),
    "items of a `for_each`": (3000, for_each),
}
_RUNS, _WATCHERS = 400, 30


def compare(setup: Setup) -> bool:
    rows = [
        [title, size, small, large, at_most(large / small, MOST_TIMES)]
        for title, size, (small, large) in uvloop.run(_measure(setup))
    ]
    return report(["what grows", "from", "ms", f"{FACTOR} times as many, ms", "ratio"], rows)


async def _measure(setup: Setup) -> list[tuple[str, int, list[float]]]:
    results = []
    async with connected(setup.new_store()) as (_, client):
        for title, (size, build) in _GRAPHS.items():
            sides = [functools.partial(complete, client, build(n)) for n in (size, FACTOR * size)]
            results.append((title, size, await alternate(*sides, rounds=ROUNDS)))
    return [
        *results,
        ("runs, stored and then listed", _RUNS, await _stored_runs(setup)),
        ("watchers of the same runs", _WATCHERS, await _watchers(setup)),
    ]


async def _stored_runs(setup: Setup) -> list[float]:
    graph = graph_of(chain(3), "nothing")
    async with connected(setup.new_store()) as (_, client):

        async def store_and_list(count: int) -> None:
            await repeat(count, 32, lambda _: complete(client, graph))
            listing = client.list()
            for _ in range(count):
                await anext(listing)

        sides = [functools.partial(store_and_list, n) for n in (_RUNS, FACTOR * _RUNS)]
        return await alternate(*sides, rounds=ROUNDS)


async def _watchers(setup: Setup) -> list[float]:
    async with (
        connected(setup.new_store()) as small,
        connected(setup.new_store()) as large,
        watched(*small, _WATCHERS, LARGE_RUNS) as (to_few, _),
        watched(*large, FACTOR * _WATCHERS, LARGE_RUNS) as (to_many, _),
    ):
        return await alternate(to_few, to_many, rounds=ROUNDS)
