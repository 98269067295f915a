"""A server whose budget holds only a few thousand nodes."""

import asyncio

import pytest

import dagwire
from dagwire_server.base.limits import MIB
from tests.graphs import events_of, graph, node
from tests.harness import PLUGIN, ServerProcess, until
from tests.scripted_worker import ScriptedWorker


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    limit = f"--limit=memory_bytes={24 * MIB}"
    shared = ServerProcess(tmp_path_factory.mktemp("server"), "--plugin", PLUGIN, limit)
    yield shared
    shared.finish()


def waited_for_memory(events):
    return {e.node_id for e in events if e.kind == "node_queued" and "memory" in e.message}


async def test_fan_outs_that_do_not_fit_together_take_turns(client, unique):
    fan = node("fan", "echo", for_each=[0] * 2500, depends_on="gate")
    plan = graph(
        node("gate", "gate", {"name": unique}), fan, output="${{ length(nodes.fan.output) }}"
    )
    runs = [await client.submit(plan) for _ in range(3)]
    await client.run(graph(node("open", "open", {"name": unique})))
    logs = await asyncio.gather(*(events_of(client, run.id) for run in runs))
    assert set().union(*map(waited_for_memory, logs)) == {"fan"}
    assert [await client.output(run.id) for run in runs] == [2500] * 3


async def test_items_for_an_absent_worker_are_not_all_made_and_block_nothing(server, client):
    await (await ScriptedWorker("far").connect(server)).hang_up()
    run = await client.submit(graph(node("fan", "far", for_each=[0] * 20_000)))
    await until(client.watch(run.id), "node_queued", "fan/0")
    assert (
        await client.run(graph(node("other", "echo", for_each=[0] * 1000)))
    ).status == "completed"
    assert len((await client.get(run.id)).nodes) < 2000
    await client.cancel(run.id)
    assert (await client.wait(run.id)).status == "cancelled"


async def test_attempts_with_large_params_start_one_at_a_time(client):
    fan = node("fan", "fail", {"times": 0, "text": "${{ nodes.text.output }}"}, for_each=[0] * 4)
    run = await client.run(graph(node("text", "big", {"size": 400_000}), fan))
    assert run.status == "completed"
    assert waited_for_memory(await events_of(client, run.id)) == {"fan/1", "fan/2", "fan/3"}


async def test_a_large_run_is_refused_while_a_small_one_is_not(server):
    large = graph(node("gate", "gate"), input={"text": "x" * 300_000})
    async with server.client(retry_for=0) as client:
        first = await client.submit(large)
        with pytest.raises(dagwire.OverloadedError, match="memory_bytes"):
            await client.submit(large)
        assert (await client.run(graph(node("small")))).status == "completed"
        await client.cancel(first.id)
        await client.wait(first.id)
        await client.cancel((await client.submit(large)).id)


async def test_one_large_attempt_does_not_wait_for_all_of_another_runs(
    server, client, connect_worker
):
    worker, params = await connect_worker(server, "wide"), {"text": "${{ nodes.text.output }}"}
    text = node("text", "big", {"size": 400_000})
    many = await client.submit(graph(text, node("fan", "wide", params, for_each=[0] * 5)))
    assignment = await worker.assignment()
    one = await client.submit(graph(text, node("only", "wide", params)))
    await until(client.watch(one.id), "node_queued", "only")
    order = []
    for _ in range(5):
        await worker.finish(assignment)
        order.append((assignment := await worker.assignment()).id.node_id)
    await worker.finish(assignment)
    assert order.index("only") <= 1
    assert [(await client.wait(run.id)).status for run in (many, one)] == ["completed"] * 2
