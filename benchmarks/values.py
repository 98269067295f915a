"""What data costs: conditions and templates on small outputs, and moving large ones."""

import contextlib
import itertools
import os
import secrets
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import asyncpg
import uvloop

from benchmarks.report import at_least, at_most, report
from benchmarks.server import complete, connected
from benchmarks.setup import Setup, Store
from benchmarks.timing import alternate, repeat
from benchmarks.workloads import TITLES, chain, graph_of, scattered

CHAIN_LENGTH, SMALL_BYTES, MOST_TIMES, CHAIN_ROUNDS = 250, 1000, 2, 15
LARGE_OUTPUTS, LARGE_BYTES, LEAST_SHARE = 40, 10**6, 1 / 3
_ECHOING_TYPES = {"nothing": "echo", "noop": "value"}


def compare(setup: Setup) -> bool:
    return uvloop.run(_expressions(setup)) & uvloop.run(_large_outputs(setup))


async def _expressions(setup: Setup) -> bool:
    """With new ids no expression has been seen before, so no cache of them can help."""
    async with connected(setup.new_store()) as (_, client):

        async def row(kind: str) -> list[object]:
            plain = graph_of(chain(CHAIN_LENGTH), kind)
            again, *new = (_passing_on(_ECHOING_TYPES[kind]) for _ in range(2 + CHAIN_ROUNDS))
            base, *times = await alternate(
                lambda: complete(client, plain),
                lambda: complete(client, again),
                lambda: complete(client, new.pop()),
                rounds=CHAIN_ROUNDS,
            )
            return [TITLES[kind], base, *(at_most(each / base, MOST_TIMES) for each in times)]

        rows = [await row(kind) for kind in TITLES]
    title = f"a condition, a template and 1 KB on each of {CHAIN_LENGTH} nodes"
    return report([title, "plain chain, ms", "times that", "with new ids in every run"], rows)


def _passing_on(node_type: str) -> dict[str, Any]:
    ids = [f"n{secrets.token_hex(4)}" for _ in range(CHAIN_LENGTH)]
    texts = ["x" * SMALL_BYTES, *(f"${{{{ nodes.{each}.output.text }}}}" for each in ids)]
    return {
        "nodes": [
            {"id": node, "type": node_type, "params": {"by": node, "text": text}}
            for node, text in zip(ids, texts, strict=False)
        ],
        "edges": [
            {"source": source, "target": target, "condition": f"$.by == '{source}'"}
            for source, target in itertools.pairwise(ids)
        ],
    }


async def _large_outputs(setup: Setup) -> bool:
    shapes = {"in a chain": chain(LARGE_OUTPUTS), "side by side": scattered(LARGE_OUTPUTS, 0)}
    graphs = [
        graph_of(shape, "text", params={"length": LARGE_BYTES}) | {"output": "done"}
        for shape in shapes.values()
    ]
    async with connected(setup.new_store()) as (_, client), _raw(setup.new_store()) as write:
        body = os.urandom(LARGE_BYTES)
        times = await alternate(
            lambda: repeat(LARGE_OUTPUTS, 1, lambda _: write(body)),
            *(lambda graph=graph: complete(client, graph) for graph in graphs),
        )
    raw, *rates = (LARGE_OUTPUTS * LARGE_BYTES / 1000 / each for each in times)
    rows = [
        [title, rate, raw, at_least(rate / raw, LEAST_SHARE)]
        for title, rate in zip(shapes, rates, strict=True)
    ]
    return report([f"{LARGE_OUTPUTS} outputs of 1 MB", "MB/s", "raw inserts, MB/s", "share"], rows)


@contextlib.asynccontextmanager
async def _raw(store: Store) -> AsyncIterator[Callable[[bytes], Awaitable[object]]]:
    """Inserts a row with a durable commit of its own, with nothing but the database's driver."""
    table, insert = "CREATE TABLE probe (body bytea)", "INSERT INTO probe VALUES ($1)"
    if isinstance(store, Path):
        with contextlib.closing(sqlite3.connect(store, isolation_level=None)) as file:
            file.executescript(f"PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {table}")

            async def write(body: bytes) -> None:
                file.execute(insert, {"1": body})

            yield write
    else:
        connection = await asyncpg.connect(store)
        await connection.execute(table)
        yield lambda body: connection.execute(insert, body)
        await connection.close()
