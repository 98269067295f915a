"""Several servers on one PostgreSQL, all of them well."""

import asyncio
import contextlib
from itertools import accumulate

import pytest

import dagwire
from tests.conftest import new_database
from tests.graphs import chain, events_of, graph, node
from tests.harness import PLUGIN, ServerProcess, until


@pytest.fixture(scope="module")
def replicas(tmp_path_factory):
    url, env = new_database(), {"DAGWIRE_SECRET_KEY": "hunter2-hunter2"}
    started = [
        ServerProcess(tmp_path_factory.mktemp("replica"), "--plugin", PLUGIN, env=env, store=url)
        for _ in range(2)
    ]
    yield started
    for replica in started:
        replica.finish()


@pytest.fixture
async def clients(replicas):
    async with contextlib.AsyncExitStack() as stack:
        yield [await stack.enter_async_context(replica.client()) for replica in replicas]


async def test_any_replica_steers_and_watches_a_run_that_another_has(clients, unique):
    owner, other = clients
    plan = graph(node("held", "gate"), node("ask", "human", {"prompt": "?"}), open=True)
    run = await owner.submit(plan)
    watched = asyncio.create_task(events_of(other, run.id))
    await until(other.watch(run.id), "human_approval_request")
    await other.approve(run.id, "ask", comment="first")
    with pytest.raises(dagwire.ConflictError, match="already approved"):
        await other.reject(run.id, "ask")
    with pytest.raises(dagwire.InvalidGraphError) as refusal:
        await other.extend(run.id, graph(node("more", depends_on="hled")))
    assert refusal.value.faults[0].hint == 'did you mean "held"?'

    added = await other.extend(run.id, graph(node("more", "echo", {"n": 10**30})), wait=True)
    assert added.nodes["more"].output == {"n": 10**30}
    assert await other.cancel(run.id) == "cancelled"
    assert repr(await watched) == repr(await events_of(owner, run.id))


async def test_a_run_without_work_goes_on_at_whichever_replica_is_asked(clients):
    ask = node("ask", "human", {"prompt": "?"})
    run = await clients[0].run(graph(ask, node("a", "fail", {"times": 1}, depends_on="ask")))
    watched = asyncio.create_task(events_of(clients[0], run.id))
    await clients[1].approve(run.id, "ask")
    assert (await watched)[-1].kind == "workflow_failed"
    await clients[0].retry(run.id)
    assert (await clients[1].wait(run.id)).output == {"a": {"attempt": 2}}
    await clients[1].delete(run.id)
    with pytest.raises(dagwire.NotFoundError):
        await clients[0].get(run.id)


async def test_a_request_id_gives_one_run_and_its_result_at_every_replica(clients, unique):
    plan = graph(node("a", "sleep", {"duration_ms": 100}))
    runs = await asyncio.gather(*(each.run(plan, request_id=unique) for each in clients * 25))
    assert {(run.id, run.status) for run in runs} == {(runs[0].id, "completed")}


async def test_the_feed_of_all_runs_misses_no_replicas_commit(replicas, clients, unique):
    async with replicas[0].raw() as raw:
        feed = raw.WatchEvents(name=unique)
        await feed.read()
        plan = graph(*chain(5, "echo"), name=unique)
        runs = await asyncio.gather(*(each.submit(plan) for each in clients * 20))
        sequences = {run.id: [] for run in runs}
        while sum(map(len, sequences.values())) < 12 * len(runs):
            for event in (await feed.read()).events:
                sequences[event.run_id].append(event.sequence)
    assert all(seen == [*range(1, 13)] for seen in sequences.values())


async def test_a_concurrency_key_and_a_rate_hold_across_replicas(clients, unique):
    limited = node("limited", "spend", {"seconds": 0.02}, concurrency={"key": unique, "limit": 2})
    paced = node("paced", "echo", rate={"key": unique, "per_second": 20})
    runs = await asyncio.gather(*(each.run(graph(limited, paced)) for each in clients * 6))
    events = [event for run in runs for event in await events_of(clients[0], run.id)]
    steps = {"node_started": 1, "node_completed": -1}
    changes = sorted((e.time, steps.get(e.kind, 0)) for e in events if e.node_id == "limited")
    assert max(accumulate(step for _, step in changes)) <= 2
    starts = [e.time for e in events if (e.node_id, e.kind) == ("paced", "node_started")]
    assert (max(starts) - min(event.time for event in events)).total_seconds() >= 11 / 20 - 0.01


async def test_a_busy_replica_does_not_keep_a_key_from_another(clients, unique):
    gated = {"concurrency": {"key": unique}}
    greedy = graph(node("a", "spend", {"seconds": 0.05}, for_each=[0] * 5000, **gated))
    long = await clients[0].submit(greedy)
    await until(clients[0].watch(long.id), "node_completed")
    assert (await clients[1].run(graph(node("a", "echo", **gated)))).status == "completed"
    assert await clients[0].cancel(long.id) in ("running", "cancelled")


async def test_one_worker_serves_the_runs_of_every_replica_within_its_capacity(
    replicas, clients, connect_worker, unique
):
    worker = await connect_worker(replicas[0], unique, capacity=3)
    plan = graph(node("a", unique, {"n": "${{ item }}"}, for_each=[*range(10)]))
    runs = asyncio.gather(*(each.run(plan) for each in clients * 2))
    for left in range(40, 0, -3):
        given = [await worker.assignment() for _ in range(min(left, 3))]
        assert not worker.has_assignments
        for assignment in given:
            await worker.finish(assignment, output_json=assignment.params_json)
    for run in await runs:
        assert run.output == {"a": [{"n": n} for n in range(10)]}
        assert {each.attempts for each in (await clients[0].get(run.id)).nodes.values()} == {1}
    assert worker.id in [each.id for each in await clients[1].workers()]


async def test_a_worker_takes_its_work_along_to_another_replica(
    replicas, clients, connect_worker, unique
):
    worker = await connect_worker(replicas[0], unique)
    plan = graph(node("a", unique), node("b", unique, {"key": "${{ secrets.KEY }}"}))
    run = await clients[1].submit(plan)
    given = {each.id.node_id: each for each in [await worker.assignment() for _ in "ab"]}
    assert b"hunter2" in given["b"].params_json
    await worker.connect(replicas[1])
    await worker.finish(given["a"], "there")
    assert not (await worker.acknowledgement()).refused
    await worker.connect(replicas[0])
    await clients[0].cancel(run.id)
    assert await worker.cancel() == given["b"].id
    assert (await clients[0].get(run.id)).nodes["a"].output == "there"


async def test_a_schedule_fires_once_however_many_replicas_see_it(replicas, clients, unique):
    await clients[0].save_template(unique, graph(node("a"), name=unique))
    await clients[0].save_schedule(unique, unique, "0 0 1 1 *")
    async with replicas[1].raw() as raw:
        feed = raw.WatchEvents(name=unique)
        await feed.read()
        replicas[0].query("UPDATE schedules SET next_time = 1")
        await feed.read()
    while not (await clients[1].list_schedules())[0].last_run_id:
        await asyncio.sleep(0.02)
    assert len([run async for run in clients[0].list(name=unique)]) == 1
