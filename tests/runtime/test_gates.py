import asyncio
from itertools import accumulate

import pytest

import dagwire
from tests.graphs import events_of, finish, graph, node, statuses
from tests.harness import PLUGIN, until


def holding(key, node_type="gate", params=None, **fields):
    return graph(node("a", node_type, params, concurrency={"key": key}, **fields))


@pytest.mark.parametrize(
    ("node_type", "params"),
    [
        ("spend", {"seconds": 0.02}),
        ("sleep", {"duration_ms": 20}),
        ("graph", {"graph": graph(node("inner", "sleep", {"duration_ms": 20}))}),
    ],
)
async def test_a_limit_holds_across_runs(client, unique, node_type, params):
    gated = {"concurrency": {"key": unique, "limit": 3}}
    plan = graph(*(node(f"n{at}", node_type, params, **gated) for at in range(4)))
    runs = await asyncio.gather(*(client.run(plan) for _ in range(4)))
    assert {run.status for run in runs} == {"completed"}
    events = [event for run in runs for event in await events_of(client, run.id)]
    steps = sorted(
        (event.time, 1 if event.kind == "node_started" else -1)
        for event in events
        if "/" not in event.node_id and event.kind in ("node_started", "node_completed")
    )
    assert max(accumulate(step for _, step in steps)) == 3


async def test_each_item_has_its_own_key_and_one_that_is_full_holds_up_no_other(client, unique):
    gated = {"key": f"{unique}-${{{{ item }}}}"}
    run = await client.submit(graph(node("a", "gate", for_each=[1, 1, 2], concurrency=gated)))
    seen = set()
    async for event in client.watch(run.id):
        seen.add((event.kind, event.node_id))
        if {("node_queued", "a/1"), ("node_started", "a/2")} <= seen:
            break
    nodes = (await client.get(run.id)).nodes
    assert [nodes[f"a/{at}"].status for at in range(3)] == ["running", "pending", "running"]
    assert nodes["a/1"].wait_reason == f'it waits for the concurrency key "{unique}-1" (limit 1)'
    await client.cancel(run.id)


async def test_cancelled_runs_end_at_once_and_every_slot_comes_back(client, unique):
    runs = []
    for kind in ("node_started", "node_queued", "node_queued", "node_queued"):
        runs.append(await client.submit(holding(unique)))
        await until(client.watch(runs[-1].id), kind)
    for run in (runs[1], runs[0]):
        assert await client.cancel(run.id) == "cancelled"
    await until(client.watch(runs[2].id), "node_started")
    await asyncio.gather(*(client.cancel(run.id) for run in runs[2:]))
    assert (await client.run(holding(unique, "echo"))).status == "completed"


async def test_a_key_is_free_between_attempts_and_the_wait_is_no_part_of_the_timeout(
    client, unique
):
    retry = {"count": 1, "delay": "1h"}
    failing = await client.submit(holding(unique, "fail", retry=retry))
    await until(client.watch(failing.id), "node_retrying")
    slow = await client.submit(holding(unique, "sleep", {"duration_ms": 300}))
    await until(client.watch(slow.id), "node_started")
    quick = await client.run(holding(unique, "sleep", {"duration_ms": 1}, timeout="100ms"))
    assert quick.status == "completed"
    await client.cancel(failing.id)


@pytest.mark.parametrize("gated", [True, False])
async def test_the_higher_priority_goes_first_and_equals_in_their_order(
    server, client, connect_worker, unique, gated
):
    worker = await connect_worker(server, unique, capacity=10 if gated else 1)
    fields = {"concurrency": {}} if gated else {}
    runs = []
    for priority in (0, 0, 5, -1, 5, 9):
        runs.append((await client.submit(graph(node("a", unique, priority=priority, **fields)))).id)
        if gated or len(runs) == 1:
            await until(client.watch(runs[-1]), "node_queued" if runs[1:] else "node_started")
    order = []
    for _ in runs:
        given = await worker.assignment()
        order.append(runs.index(given.id.run_id))
        await worker.finish(given)
    assert order == [0, 5, 2, 4, 1, 3]


async def test_a_run_with_many_keys_does_not_crowd_out_another(
    server, client, connect_worker, unique
):
    worker = await connect_worker(server, unique, capacity=1)
    gated = {"key": f"{unique}-${{{{ item }}}}"}
    wide = await client.submit(graph(node("a", unique, for_each=[*range(50)], concurrency=gated)))
    given = await worker.assignment()
    small = await client.submit(graph(node("a", unique)))
    order = []
    for _ in range(3):
        await worker.finish(given)
        order.append((given := await worker.assignment()).id.run_id)
    assert small.id in order
    await asyncio.gather(client.cancel(wide.id), return_exceptions=True)


async def test_a_rate_spaces_starts_across_runs(client, unique):
    plan = graph(node("a", "echo", for_each=[1, 2, 3], rate={"key": unique, "per_second": 10}))
    began = (await finish(client, graph(node("a")))).started_at
    runs = await asyncio.gather(*(finish(client, plan) for _ in range(2)))
    starts = sorted(each.started_at for run in runs for each in [*run.nodes.values()][1:])
    for at, start in enumerate(starts):
        assert (start - began).total_seconds() >= at * 0.099


async def test_keys_and_rates_outlive_a_crash_and_an_interrupted_holder_lets_go(start_server):
    own = start_server("--plugin", PLUGIN)
    hourly = graph(node("a", rate={"per_second": 1 / 3600}))
    async with own.client() as client:
        asking = await client.run(holding("kept", "human", {"prompt": "?"}))
        await client.run(hourly)
        interrupted = await client.submit(holding("dropped"))
        await until(client.watch(interrupted.id), "node_started")
        own.restart()

        assert (await client.run(holding("dropped", "echo"))).status == "completed"
        next_holder, too_soon = (
            await client.submit(holding("kept", "echo")),
            await client.submit(hourly),
        )
        for run in (next_holder, too_soon):
            await until(client.watch(run.id), "node_queued")
        await client.approve(asking.id, "a")
        await until(client.watch(next_holder.id), "workflow_completed")
        assert statuses(await client.get(too_soon.id)) == {"a": "pending"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"concurrency": {"limit": 0}}, "invalid limit"),
        ({"concurrency": {"limt": 1}}, 'did you mean "limit"'),
        ({"concurrency": 3}, "invalid concurrency"),
        ({"concurrency": {"key": "${{ secrets.A }}"}}, "secrets"),
        ({"concurrency": {"key": "${{ nodes.x.output }}"}}, "unknown task"),
        ({"rate": {"key": "k"}}, "needs per_second"),
        ({"rate": {"per_second": -1}}, "invalid per_second"),
        ({"priority": "high"}, "invalid priority"),
    ],
)
async def test_a_bad_gate_is_refused_at_submit(client, fields, words):
    with pytest.raises(dagwire.InvalidGraphError, match=words):
        await client.submit(graph(node("a", **fields)))


@pytest.mark.parametrize("key", ["${{ input.absent }}", "${{ null }}", "${{ input.long }}"])
async def test_a_key_that_cannot_be_worked_out_fails_its_node(client, key):
    run = await finish(client, holding(key), input={"long": "x" * 3000})
    assert (run.nodes["a"].error.reason, run.nodes["a"].attempts) == ("EXPRESSION_ERROR", 0)


async def test_one_that_waits_for_a_busy_worker_keeps_no_free_key_from_others(
    server, client, connect_worker, unique
):
    worker = await connect_worker(server, unique, capacity=1)
    holder = await client.submit(holding(unique))
    await until(client.watch(holder.id), "node_started")
    far, near = [await client.submit(holding(unique, kind)) for kind in (unique, "echo")]
    for run in (far, near):
        await until(client.watch(run.id), "node_queued")
    await client.submit(graph(node("busy", unique)))
    busy = await worker.assignment()

    await client.cancel(holder.id)
    assert (await client.wait(near.id)).status == "completed"
    assert (await client.run(holding(unique, "echo"))).status == "completed"
    await worker.finish(busy)
    assert (await worker.assignment()).id.run_id == far.id
    await client.cancel(far.id)


async def test_a_gated_node_keeps_its_seat_from_another_type_of_the_same_worker(
    server, client, connect_worker, unique
):
    worker = await connect_worker(server, unique, f"{unique}2", capacity=1)
    wide = await client.submit(graph(node("a", f"{unique}2", for_each=[0] * 10)))
    given = await worker.assignment()
    urgent = await client.submit(holding(unique, unique, priority=1))
    await worker.finish(given)
    assert (await worker.assignment()).id.run_id == urgent.id
    await asyncio.gather(client.cancel(wide.id), client.cancel(urgent.id))


@pytest.mark.parametrize(
    ("field", "strict", "lax"),
    [("rate", {"per_second": 1e-6}, {"per_second": 100}), ("concurrency", {}, {"limit": 2})],
)
async def test_each_node_goes_by_its_own_rate_or_limit(client, unique, field, strict, lax):
    nodes = [node(name, "gate", **{field: {"key": unique, **strict}}) for name in "ab"]
    slow = await client.submit(graph(*nodes))
    await until(client.watch(slow.id), "node_queued")
    quick = await client.run(graph(node("a", **{field: {"key": unique, **lax}})))
    assert quick.status == "completed"
    await client.cancel(slow.id)


async def test_a_child_that_needs_its_parents_key_fails_instead_of_waiting(client, unique):
    outer = holding(unique, "graph", {"graph": holding(unique, "echo")})
    assert "could wait for ever" in (await finish(client, outer)).nodes["a/a"].error.message


async def test_a_child_has_its_parents_priority(server, client, connect_worker, unique):
    worker = await connect_worker(server, unique, capacity=1)
    plain = await client.submit(graph(node("a", unique, for_each=[1, 2], priority=1)))
    given = await worker.assignment()
    body = {"graph": graph(node("inner", unique))}
    urgent = await client.submit(graph(node("a", "graph", body, priority=2)))
    await until(client.watch(urgent.id), "graph_extended")
    await worker.finish(given)
    assert (await worker.assignment()).id.run_id == urgent.id
    await asyncio.gather(client.cancel(plain.id), client.cancel(urgent.id))
