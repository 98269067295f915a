import asyncio
import shutil

import grpc
import pytest

import dagwire
from dagwire_server.base.errors import StartupError
from dagwire_server.store.sqlite.backup import back_up
from tests.graphs import chain, events_of, graph, node
from tests.harness import PLUGIN, sqlite_only

ASKING = graph(node("ask", "human", {"prompt": "?"}))


async def test_a_deleted_run_leaves_nothing_behind(start_server):
    server = start_server("--plugin", PLUGIN)
    async with server.client() as client, server.raw() as raw:
        run = await client.run(graph(node("a", "big", {"size": 300_000})))
        await client.get(run.id)
        for _ in "12":
            await raw.DeleteRun(run_id=run.id, request_id="delete")
        for call in (client.get, client.delete, client.retry, client.output):
            with pytest.raises(dagwire.NotFoundError):
                await call(run.id)
        with pytest.raises(dagwire.NotFoundError):
            await events_of(client, run.id)
        for table in ("runs", "log", "large_values", "idempotency WHERE request_id != 'delete'"):
            assert server.query(f"SELECT * FROM {table}") == []
        later = await client.run(graph(node("a")))
        assert (await anext(client.watch(from_start=True))).run_id == later.id


@pytest.mark.parametrize(
    ("plan", "status"), [(ASKING, "waiting"), (graph(node("a", "gate")), "running")]
)
async def test_an_unfinished_run_cannot_be_deleted(client, plan, status):
    run = await client.submit(plan)
    with pytest.raises(dagwire.ConflictError, match=status):
        await client.delete(run.id)
    assert await client.cancel(run.id) == "cancelled"
    await client.delete(run.id)


async def test_of_a_deletion_and_a_retry_that_race_one_wins_whole(client):
    async def race(delete_first):
        run = await client.run(ASKING)
        await client.reject(run.id, "ask")
        calls = [client.delete(run.id), client.retry(run.id)][:: 1 if delete_first else -1]
        outcomes = await asyncio.gather(*calls, return_exceptions=True)
        (refusal,) = [outcome for outcome in outcomes if isinstance(outcome, Exception)]
        if isinstance(refusal, dagwire.ConflictError):
            assert await client.cancel(run.id) == "cancelled"
        else:
            assert isinstance(refusal, dagwire.NotFoundError)

    await asyncio.gather(*(race(at % 2) for at in range(40)))


async def test_retention_takes_only_ended_runs_and_tells_a_cursor_that_it_passed(start_server):
    server = start_server()
    async with server.client() as client, server.raw() as raw:
        waiting = await client.run(ASKING)
        stale = (await raw.WatchEvents().read()).resume_token
        await asyncio.gather(*(client.run(graph(node("a"))) for _ in range(250)))
    server.flags = ["--retention", "200ms"]
    server.restart()
    async with server.client() as client, server.raw() as raw:
        while [run.id async for run in client.list()] != [waiting.id]:
            await asyncio.sleep(0.02)
        with pytest.raises(grpc.RpcError) as refused:
            async for _ in raw.WatchEvents(resume_token=stale):
                pass
        assert refused.value.code() == grpc.StatusCode.OUT_OF_RANGE
        assert (await anext(client.watch(from_start=True))).run_id == waiting.id
        assert await client.approve(waiting.id, "ask") == "completed"


@sqlite_only
async def test_a_backup_under_load_is_a_store_that_goes_on(start_server, tmp_path):
    server, copy = start_server("--plugin", PLUGIN), tmp_path / "copy ?#.db"
    async with server.client() as client:
        waiting = await client.run(ASKING)
        busy = await client.submit(graph(*chain(2000, "echo", idempotent=True)))
        await asyncio.to_thread(back_up, server.store, copy)
        assert copy.stat().st_mode & 0o777 == 0o600
        for source, words in [(server.store, "already exists"), (tmp_path / "absent", "no store")]:
            with pytest.raises(StartupError, match=words):
                back_up(source, copy)

        server.kill()
        for path in server.folder.glob("store.db*"):
            path.unlink()
        shutil.copy(copy, server.store)
        server.start()
        assert await client.approve(waiting.id, "ask") == "completed"
        assert (await client.wait(busy.id)).status == "completed"
