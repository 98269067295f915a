"""Dagwire beside DBOS on one PostgreSQL, and what a node costs that database."""

import asyncio
import contextlib
import importlib
import itertools
import multiprocessing
import time
from collections.abc import AsyncIterator
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import asyncpg
import psutil
import uvloop

import dagwire
from benchmarks.report import print_table, verdict
from benchmarks.server import serving
from benchmarks.workloads import WORKLOADS, RunGraph, Shape, measure
from tests.postgres import PostgresServer, query

TARGETS = {"single": 2, "chain": 3, "fan": 20, "many": 10}
"""The least multiple of DBOS's throughput."""
REPLICAS = (1, 3)
LOAD_SECONDS = 10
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


def compare() -> bool:
    with contextlib.ExitStack() as stack:
        postgres = PostgresServer(fsync=True)
        stack.callback(postgres.finish)
        all_met = _compare_with_dbos(postgres)
        _report_costs(postgres)
    return all_met


def _compare_with_dbos(postgres: PostgresServer) -> bool:
    url = postgres.new_database()
    ours = uvloop.run(_measure_dagwire(url))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        theirs = pool.submit(_measure_dbos, url).result()
    ratios = {name: ours[name] / theirs[name] for name in TARGETS}
    met = {name: ratios[name] >= target for name, target in TARGETS.items()}
    print_table(
        ["on PostgreSQL, nodes/s", *TARGETS],
        [
            ["Dagwire, plugin handler", *(f"{ours[name]:,.0f}" for name in TARGETS)],
            ["DBOS", *(f"{theirs[name]:,.0f}" for name in TARGETS)],
            ["ratio", *(verdict(f"{ratios[n]:.3g}", str(TARGETS[n]), met[n]) for n in TARGETS)],
        ],
    )
    return all(met.values())


async def _measure_dagwire(url: str) -> dict[str, float]:
    async with _replicas(url, 1) as run_graph:
        return await measure(run_graph)


def _measure_dbos(url: str) -> dict[str, float]:
    rates: dict[str, float] = uvloop.run(
        importlib.import_module("benchmarks.peers.dbos").measure_on(url)
    )
    return rates


def _report_costs(postgres: PostgresServer) -> None:
    rows = []
    for name, count in itertools.product(("chain", "many"), REPLICAS):
        url = postgres.new_database()
        before = _usage(postgres, url)
        nodes, seconds = uvloop.run(_load(url, count, name))
        spent = zip(before, _usage(postgres, url), strict=True)
        each = Usage(*((last - first) / nodes for first, last in spent))
        rows.append(
            [
                f"{name}, {count}",
                f"{nodes / seconds:,.0f}",
                f"{each.transactions:.3f}",
                f"{each.appends:.3f}",
                f"{each.wal_bytes:,.0f}",
                f"{each.stored_bytes:,.0f}",
                f"{each.cpu_seconds * 10**6:,.0f}",
                f"{1 / each.cpu_seconds:,.0f}",
            ]
        )
    per_node = ["transactions", "appends", "WAL bytes", "stored bytes", "database CPU, µs"]
    print_table(["workload, replicas", "nodes/s", *per_node, "nodes/s per database core"], rows)
    rate = uvloop.run(_commits_per_second(postgres.new_database()))
    print_table(["commits of one row, one after another, per second"], [[f"{rate:,.0f}"]])


async def _load(url: str, replicas: int, name: str) -> tuple[int, float]:
    """Gives every replica the workload's runs in flight. Gives the nodes run, and the time."""
    workload, nodes = WORKLOADS[name], 0
    async with _replicas(url, replicas) as run_graph:
        start = time.perf_counter()

        async def lane() -> None:
            nonlocal nodes
            while time.perf_counter() < start + LOAD_SECONDS:
                await run_graph(workload.shape)
                nodes += len(workload.shape)

        await asyncio.gather(*(lane() for _ in range(workload.in_flight * replicas)))
        return nodes, time.perf_counter() - start


@contextlib.asynccontextmanager
async def _replicas(url: str, count: int) -> AsyncIterator[RunGraph]:
    """Runs go to each in turn."""
    async with contextlib.AsyncExitStack() as stack:
        clients = []
        for _ in range(count):
            server = stack.enter_context(serving(store=url))
            client = dagwire.AsyncClient(server.address, token=server.token)
            clients.append(await stack.enter_async_context(client))
        turns = itertools.cycle(clients)

        async def run_graph(shape: Shape) -> None:
            nodes = [{"id": node, "type": "nothing", "depends_on": shape[node]} for node in shape]
            run = await next(turns).run({"nodes": nodes})
            assert run.status == "completed", run.error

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
