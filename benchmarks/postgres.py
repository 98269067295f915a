"""Dagwire beside DBOS on one PostgreSQL, and what a node costs that database."""

import asyncio
import contextlib
import itertools
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

import asyncpg
import psutil
import uvloop

from benchmarks.peers import rates_of
from benchmarks.report import report, report_times, times_as_fast
from benchmarks.server import complete, connected, measure_server
from benchmarks.setup import Setup
from benchmarks.workloads import WORKLOADS, RunGraph, Shape, graph_of
from tests.postgres import PostgresServer, query

TARGETS = {"single": 2, "chain": 3, "fan": 20, "many": 10}
"""The least multiple of DBOS's throughput."""
REPLICAS = (1, 3)
LOAD_SECONDS = 5
PROBE_COMMITS = 1000

_COUNTERS = """
    SELECT xact_commit, (pg_current_wal_insert_lsn() - '0/0')::bigint, pg_database_size(datid),
        (SELECT coalesce(sum(n_tup_upd), 0)::bigint FROM pg_stat_user_tables WHERE relname = 'head')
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
    return met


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
    rate = uvloop.run(_commits_per_second(postgres.new_database()))
    report(["commits of one row, one after another, per second"], [[rate]])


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


async def _commits_per_second(url: str) -> float:
    """A namespace's appends commit one at a time, so this is about the most that there can be."""
    connection = await asyncpg.connect(url)
    await connection.execute("CREATE TABLE probe AS SELECT 0 AS count")
    start = time.perf_counter()
    for _ in range(PROBE_COMMITS):
        await connection.execute("UPDATE probe SET count = count + 1")
    seconds = time.perf_counter() - start
    await connection.close()
    return PROBE_COMMITS / seconds
