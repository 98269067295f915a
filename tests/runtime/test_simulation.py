"""Scheduling, leases and credits in virtual time. `simulate` checks what must always hold."""

import asyncio
import contextlib
import os

import pytest

from dagwire_server.base.errors import RefusedError
from dagwire_server.core.commands import CancelRun
from dagwire_server.core.transitions import RUN_COMPLETED
from dagwire_server.store.errors import StoreError
from tests.graphs import graph, node
from tests.runtime.simulation.deployment import simulate

SEEDS = range(int(os.environ.get("DAGWIRE_SIMULATION_SEEDS", "6")))
KEY_LIMITS = {"one": 1, "three": 3}


def random_graph(random, node_types):
    nodes = []
    for at in range(random.randint(1, 12)):
        params = {"seconds": random.choice([0.001, 0.1, 0.5, 2])}
        fields = {"priority": random.choice([0, 0, 5]), "retry": 3}
        if random.random() < 0.3:
            key = random.choice([*KEY_LIMITS])
            params["limits"] = {key: KEY_LIMITS[key]}
            fields["concurrency"] = {"key": key, "limit": KEY_LIMITS[key]}
        if random.random() < 0.1:
            fields["rate"] = {"key": "pace", "per_second": 5}
        after = [f"n{earlier}" for earlier in range(at) if random.random() < 0.15]
        nodes.append(node(f"n{at}", random.choice(node_types), params, depends_on=after, **fields))
    return graph(*nodes)


async def disturb(deployment):
    random, workers = deployment.random, deployment.workers
    worker = random.choice(workers)
    match random.choice(["hang up", "silence", "drain", "die", "restart", "crash", "cut off"]):
        case "hang up":
            worker.hang_up()
        case "silence":
            worker.fall_silent(random.uniform(1, 5))
        case "drain" | "die" as how:
            worker.drain() if how == "drain" else worker.die()
            workers.remove(worker)
            deployment.add_worker(random.randint(1, 4))
        case "restart" | "crash" as how:
            await deployment.replace_server(crashes=how == "crash")
        case "cut off":
            store = deployment.any_engine().store
            store.is_cut_off = True
            await asyncio.sleep(random.uniform(0.1, 5))
            store.is_cut_off = False


async def churn(deployment):
    random, cancelled = deployment.random, set()
    deployment.db.loss = 0.1
    for _ in range(3):
        deployment.add_worker(random.randint(1, 4))
    for _ in range(16):
        with contextlib.suppress(RefusedError, StoreError):
            run_id = await deployment.submit(random_graph(random, ["local", "remote", "remote"]))
            await asyncio.sleep(random.uniform(0, 1))
            if random.random() < 0.15:
                cancelled.add(run_id)
                await deployment.any_engine().send(run_id, CancelRun(force=True), "")
        if random.random() < 0.5:
            await disturb(deployment)
    await deployment.finish()
    deployment.db.loss = 0
    records = deployment.db.records
    assert {records[run_id].status for run_id in records.keys() - cancelled} == {RUN_COMPLETED}


def fan(name, count, priority=0):
    params = {"seconds": 0.2, "run": name}
    return graph(*(node(f"n{at}", "remote", params, priority=priority) for at in range(count)))


async def order_of_starts(deployment, *graphs):
    """Each graph waits at the next server in turn, until one worker with two slots comes."""
    engines = deployment.engines
    for at, each in enumerate(graphs):
        await deployment.submit(each, engines[at % len(engines)])
    await asyncio.sleep(2)
    deployment.add_worker(2, deployment.any_engine())
    await deployment.finish()
    return [params["run"] for params in deployment.handlers.starts]


@pytest.mark.parametrize("servers", [1, 3])
@pytest.mark.parametrize("seed", SEEDS)
def test_all_work_ends_within_its_limits_whatever_comes_goes_or_is_lost(seed, servers):
    simulate(seed, servers, churn)


def test_a_node_that_fails_as_it_starts_leaves_its_slot_to_others():
    async def scenario(deployment):
        deployment.add_worker(3)
        for node_type in ("local", "remote"):
            good = node("good", node_type, {"seconds": 1})
            bad = node("bad", node_type, {"seconds": "${{ length(input.count) }}"})
            await deployment.submit(graph(good, bad, input={"count": 1}))
            await deployment.finish()
        assert deployment.handlers.starts == [{"seconds": 1}] * 2

    simulate(0, 1, scenario)


def test_a_seed_decides_the_whole_log():
    assert simulate(0, 3, churn) == simulate(0, 3, churn)


@pytest.mark.parametrize("servers", [1, 3])
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_higher_priorities_start_first(seed, servers):
    async def scenario(deployment):
        order = await order_of_starts(deployment, fan(0, 8), fan(9, 8, 9), fan(5, 8, 5))
        # The worker's own replica fills its slots before the others have heard of the worker.
        order = order[2:] if servers > 1 else order
        assert order == sorted(order, reverse=True)

    simulate(seed, servers, scenario)


@pytest.mark.parametrize("servers", [1, 3])
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_small_runs_do_not_wait_for_a_large_one(seed, servers):
    async def scenario(deployment):
        order = await order_of_starts(deployment, fan("large", 40), fan("a", 4), fan("b", 4))
        assert set(order[20:]) == {"large"}

    simulate(seed, servers, scenario)


@pytest.mark.parametrize("seed", SEEDS[:3])
def test_a_watcher_that_changes_replicas_gets_every_entry_once_and_in_order(seed):
    async def scenario(deployment):
        seen = []

        async def watch():
            while True:
                feed, after = deployment.any_engine().bus.feed, seen[-1].position if seen else 0
                with contextlib.suppress(TimeoutError, RefusedError, StoreError):
                    async with asyncio.timeout(deployment.random.uniform(0.1, 3)):
                        async for entries, _ in feed.follow(after, 0, "", {}):
                            seen.extend(entries)
                await asyncio.sleep(0.01)

        watching = asyncio.create_task(watch())
        await churn(deployment)
        await asyncio.sleep(5)
        watching.cancel()
        for run_id, entries in deployment.db.log.items():
            assert [entry for entry in seen if entry.run_id == run_id] == entries

    simulate(seed, 3, scenario)


@pytest.mark.parametrize("loss", [0, 0.1])
@pytest.mark.parametrize("seed", SEEDS[:3])
def test_runs_spread_from_a_busy_replica_and_stay_at_an_idle_one(seed, loss):
    async def scenario(deployment):
        called, slow = deployment.engines[0], graph(node("a", "local", {"seconds": 5}))
        await asyncio.sleep(1)
        deployment.db.loss = loss
        await deployment.submit(slow, called)
        assert len(called.run_cache.runs) == 1
        for _ in range(59):
            with contextlib.suppress(RefusedError):
                await deployment.submit(slow, called)
        await asyncio.sleep(2)
        # A run whose message is lost goes to whichever replica polls first.
        most = max(len(engine.run_cache.runs) for engine in deployment.engines)
        assert most < (45 if loss else 31)
        await deployment.finish()
        deployment.db.loss = 0

    simulate(seed, 3, scenario)


def test_an_idle_namespace_polls_only_in_its_turn():
    async def scenario(deployment):
        submitter, other = deployment.engines
        await deployment.submit(graph(node("a", "local", {"seconds": 1})), submitter)
        await asyncio.sleep(10)
        before = other.store.cluster.renewals
        await asyncio.sleep(100)
        assert other.store.cluster.renewals - before < 35

    simulate(0, 2, scenario)
