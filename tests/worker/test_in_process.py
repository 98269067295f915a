"""`run_worker` against a real server."""

import asyncio
import contextlib
import contextvars
import time

import pytest

import dagwire
from dagwire import run_worker
from tests.graphs import graph, node
from tests.harness import until

TENANT = contextvars.ContextVar("tenant")


@contextlib.asynccontextmanager
async def serving(server, *functions, **options):
    async with server.client() as client:
        name = str(id(client))
        worker = asyncio.create_task(
            run_worker(*functions, address=server.address, token=server.token, name=name, **options)
        )
        try:
            while name not in (each.name for each in await client.workers()):
                assert not (await asyncio.wait([worker], timeout=0.02))[0], worker.result()
            yield client, worker
        finally:
            worker.cancel()
            await asyncio.wait([worker])


async def test_handlers_share_the_programs_loop_and_context(server, caplog):
    loop = asyncio.get_running_loop()
    TENANT.set("acme")

    @dagwire.node("own.async")
    async def on_loop(ctx):
        return [asyncio.get_running_loop() is loop, TENANT.get()]

    @dagwire.node("own.plain")
    def in_thread(ctx):
        return ctx.inputs["a"].data

    async with serving(server, on_loop, in_thread, capacity=3) as (client, _):
        run = await client.run(
            graph(node("a", "own.async"), node("b", "own.plain", depends_on="a"))
        )

        assert run.output == {"b": [True, "acme"]}
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_the_log_has_an_errors_frames_but_not_its_message(server, caplog):
    @dagwire.node("own.leaky")
    def leaky(ctx):
        try:
            int(ctx.params["key"])
        except ValueError as error:
            raise KeyError(ctx.params["key"]) from error

    async with serving(server, leaky) as (client, _):
        run = await client.run(graph(node("a", "own.leaky", {"key": "hunter2"})))

    assert run.status == "failed"
    assert all(part in caplog.text for part in ("KeyError", "from ValueError", "in leaky"))
    assert "hunter2" not in caplog.text + repr([vars(each) for each in caplog.records])


async def test_a_handler_that_blocks_the_loop_does_not_lose_the_lease(start_server):
    @dagwire.node("own.blocker")
    async def blocker(ctx):
        time.sleep(2.5)
        return ctx.attempt

    async with serving(start_server("--limit", "worker_lease_ms=1500"), blocker) as (client, _):
        assert (await client.run(graph(node("a", "own.blocker")))).output == {"a": 1}


@pytest.mark.parametrize("ending", ["finishes", "second cancel", "grace"])
async def test_a_cancel_drains_the_worker(server, ending):
    release = asyncio.Event()

    @dagwire.node(f"own.held.{ending[0]}")
    async def held(ctx):
        ctx.progress(0)
        await release.wait()

    async with serving(server, held, grace=0.1 if ending == "grace" else 60) as (client, worker):
        run = await client.submit(graph(node("a", f"own.held.{ending[0]}")))
        await until(client.watch(run.id), "node_progress")

        worker.cancel()
        if ending != "grace":
            assert not (await asyncio.wait([worker], timeout=0.1))[0]
            release.set() if ending == "finishes" else worker.cancel()

        with pytest.raises(asyncio.CancelledError):
            await worker
        error = (await client.wait(run.id)).error
        assert (error and error.reason) == (None if ending == "finishes" else "INTERRUPTED")


async def test_a_worker_that_cannot_start_raises(server):
    good = dagwire.node("own.twice")(lambda ctx: 1)
    twin = dagwire.node("own.twice")(lambda ctx: 2)
    where = {"address": server.address, "token": "wrong"}

    with pytest.raises(TypeError, match="at least one"):
        await run_worker(**where)
    with pytest.raises(TypeError, match="is not a node type"):
        await run_worker(print, **where)
    with pytest.raises(ValueError, match="capacity"):
        await run_worker(good, capacity=0, **where)
    with pytest.raises(dagwire.DagwireError, match="is taken by argument 1"):
        await run_worker(good, twin, **where)
    with pytest.raises(dagwire.DagwireError, match="the worker was refused"):
        await run_worker(good, **where)
