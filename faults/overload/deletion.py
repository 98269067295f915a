"""Deleting gigabytes must not hold up other runs' commits."""

import asyncio
import tempfile
import time
from pathlib import Path

from dagwire_server.base.limits import MIB
from tests.graphs import graph, node
from tests.harness import PLUGIN, ServerProcess, until

_KEPT_SECONDS = 1
_GRACE = "--limit=blob_grace_ms=1000"
_LEFT = """
    SELECT (SELECT count(*) FROM large_values) + (SELECT count(*) FROM blobs)
        + (SELECT count(*) FROM deleted_runs) + (SELECT count(*) FROM runs WHERE node_count > 1)
"""


async def case_retention(trial):
    """Retention deletes 1 GiB, and then DeleteRun does."""
    store = trial.new_store(trial.folder)
    await _fill(trial, store)
    async with trial.server(_GRACE, f"--retention={_KEPT_SECONDS}s", store=store) as server:
        trial.counts["s for retention"] = await _time_until_empty(server)

    run_ids = await _fill(trial, store)
    async with trial.server(_GRACE, store=store) as server, server.client() as client:
        deletions = asyncio.gather(*map(client.delete, run_ids))
        trial.counts["s for DeleteRun"], _ = await asyncio.gather(
            _time_until_empty(server), deletions
        )


async def _fill(trial, store):
    """A quarter each is in the log and in blobs, and half in rows. Only deleting is judged."""
    server = await asyncio.to_thread(
        ServerProcess, Path(tempfile.mkdtemp(dir=trial.folder)), "--plugin", PLUGIN, store=store
    )
    quarter, run_ids = trial.size(256 * MIB, 8 * MIB), []
    try:
        async with server.client() as client:
            for size in (MIB // 8, MIB // 2, MIB, 8 * MIB):
                sizes = range(size, size + quarter // size)
                nodes = [node(f"n{each}", "big", {"size": each}) for each in sizes]
                run = await client.submit(graph(*nodes, output="done"))
                await until(client.watch(run.id), "workflow_completed")
                run_ids.append(run.id)
    finally:
        server.kill()
    return run_ids


async def _time_until_empty(server):
    began = time.monotonic()
    while await asyncio.to_thread(server.query, _LEFT) != [(0,)]:
        await asyncio.sleep(0.2)
    return round(time.monotonic() - began)
