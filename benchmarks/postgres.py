"""Dagwire beside DBOS on one PostgreSQL, and what a node costs that database."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

import psutil
import uvloop

from benchmarks.peers import rates_of
from benchmarks.report import at_most, report, report_times, times_as_fast
from benchmarks.server import complete, connected, measure_server
from benchmarks.setup import Setup
from benchmarks.workloads import WORKLOADS, RunGraph, Shape, chain, graph_of
from tests.postgres import PostgresServer, query

TARGETS = {"single": 2, "chain": 3, "fan": 20, "many": 10}
"""The least multiple of DBOS's throughput."""
REPLICAS = (1, 3)
LOAD_SECONDS = 5
SLOW_COMMITS = "commit_delay=5000", "commit_siblings=0"
"""As across availability zones."""
SLOW_REPLICAS, SLOW_STEPS, SLOW_ROUNDS = (1, 2, 4), 200, 3
MOST_TIMES_AS_LONG = 1.5
"""For a step, against one replica alone."""

_COUNTERS = """
    SELECT xact_commit, (pg_current_wal_insert_lsn() - '0/0')::bigint, pg_database_size(datid),
        (SELECT coalesce(sum(last_value / increment_by), 0)::bigint FROM pg_sequences
            WHERE sequencename = 'positions')
    FROM pg_stat_database WHERE datname = current_database()
"""
_SESSIONS = "SELECT FROM pg_stat_activity WHERE application_name = 'dagwire'"


class Usage(NamedTuple):
    transactions: float
    wal_bytes: float
    stored_bytes: float
    appends: float
    cpu_seconds: float


def compare(setup: Setup) -> bool:
    met = "dbos" not in setup.peers or _compare_with_dbos(setup.postgres)
    _report_costs(setup.postgres)
    return _compare_replicas() and met


def _compare_with_dbos(postgres: PostgresServer) -> bool:
    url = postgres.new_database()
    ours, theirs = uvloop.run(measure_server(url, "nothing")), rates_of("dbos", url)
    report_times("on PostgreSQL", {"Dagwire, plugin handler": ours, "DBOS": theirs})
    row = ["plugin handler", *times_as_fast(ours, theirs, TARGETS)]
    return report(["times DBOS", *WORKLOADS], [row])


def _report_costs(postgres: PostgresServer) -> None:
    rows = []
    for name, count in itertools.product(("chain", "many"), REPLICAS):
        url = postgres.new_database()
        before = _usage(postgres, url)
        nodes, seconds = uvloop.run(_load(url, count, name))
        spent = zip(before, _usage(postgres, url), strict=True)
        each = Usage(*((last - first) / nodes for first, last in spent))
        counts = each.transactions, each.appends, each.wal_bytes, each.stored_bytes
        cpu = each.cpu_seconds * 10**6, 1 / each.cpu_seconds
        rows.append([f"{name}, {count}", nodes / seconds, *counts, *cpu])
    per_node = ["transactions", "appends", "WAL bytes", "stored bytes", "database CPU, µs"]
    report(["workload, replicas", "nodes/s", *per_node, "nodes/s per database core"], rows)


def _compare_replicas() -> bool:
    postgres = PostgresServer(*SLOW_COMMITS, fsync=True)
    try:
        times = {n: uvloop.run(_step_ms(postgres.new_database(), n)) for n in SLOW_REPLICAS}
    finally:
        postgres.finish()
    rows = [[n, ms, at_most(ms / times[1], MOST_TIMES_AS_LONG)] for n, ms in times.items()]
    return report(["replicas, with commits of 5 ms", "a step, ms", "times as long"], rows)


async def _step_ms(url: str, replicas: int) -> float:
    """Every replica runs a chain at once."""
    async with _replicas(url, replicas) as run_graph:
        times = []
        for _ in range(SLOW_ROUNDS):
            start = time.perf_counter()
            await asyncio.gather(*(run_graph(chain(SLOW_STEPS)) for _ in range(replicas)))
            times.append(time.perf_counter() - start)
    return 1000 * min(times) / SLOW_STEPS


async def _load(url: str, replicas: int, name: str) -> tuple[int, float]:
    """Gives every replica the workload's runs in flight. Gives the nodes run, and the time."""
    workload, nodes = WORKLOADS[name], 0
    async with _replicas(url, replicas) as run_graph:
        start = time.perf_counter()

        async def partition() -> None:
            nonlocal nodes
            while time.perf_counter() < start + LOAD_SECONDS:
                await run_graph(workload.shape)
                nodes += len(workload.shape)

        await asyncio.gather(*(partition() for _ in range(workload.in_flight * replicas)))
        return nodes, time.perf_counter() - start


@contextlib.asynccontextmanager
async def _replicas(url: str, count: int) -> AsyncIterator[RunGraph]:
    """Runs go to each in turn."""
    async with contextlib.AsyncExitStack() as stack:
        replicas = [await stack.enter_async_context(connected(url)) for _ in range(count)]
        turns = itertools.cycle(client for _, client in replicas)

        async def run_graph(shape: Shape) -> None:
            await complete(next(turns), graph_of(shape, "nothing"))

        yield run_graph


def _usage(postgres: PostgresServer, url: str) -> Usage:
    # A session reports its counts, and its process's time, for certain only as it ends.
    while query(url, _SESSIONS):
        time.sleep(0.1)
    (counters,) = query(url, _COUNTERS)
    main, cpu_seconds = psutil.Process(postgres.process.pid), 0.0
    for process in (*main.children(), main):
        with contextlib.suppress(psutil.NoSuchProcess):
            cpu_seconds += sum(process.cpu_times()[:4])
    return Usage(*counters, cpu_seconds)
