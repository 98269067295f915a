"""Replicas that die, freeze and restart, and a PostgreSQL that does. Every run is checked too."""

import asyncio
import contextlib
import signal
from collections import Counter

import pytest

from tests import postgres
from tests.graphs import chain, events_of, graph, node, statuses
from tests.harness import PLUGIN, until

FLAGS = ("--plugin", PLUGIN, "--limit", "replica_lease_ms=3000")


@contextlib.asynccontextmanager
async def load(servers, starts, **fields):
    """Keeps runs going through each server. Gives their ids, and waits for none at its end."""
    run_ids = []
    plan = graph(*chain(4, "record", {"path": str(starts), "seconds": 0.05}, **fields))

    async def keep_running(server):
        async with server.client() as client:
            while True:
                run_ids.append((run := await client.submit(plan)).id)
                await client.wait(run.id)

    tasks = [asyncio.create_task(keep_running(server)) for server in servers * 4]
    try:
        yield run_ids
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def more(run_ids, count=12):
    wanted = len(run_ids) + count
    while len(run_ids) < wanted:
        await asyncio.sleep(0.01)


async def endings(server, run_ids):
    async with server.client() as client:
        return Counter([(await client.wait(run_id)).status for run_id in run_ids])


def most_starts(starts, by_attempt=False):
    lines = [line.split() for line in starts.read_text().splitlines()]
    return max(Counter(tuple(line[: 3 if by_attempt else 2]) for line in lines).values())


async def test_a_killed_replicas_runs_go_on_at_another(start_server, postgres_url, tmp_path):
    doomed, heir = [start_server(*FLAGS, store=postgres_url) for _ in "12"]
    async with doomed.client() as client:  # Under load it might hand the run to the other.
        plain = await client.submit(graph(node("a", "gate", concurrency={"key": "k"})))
        await until(client.watch(plain.id), "node_started")
    async with load([doomed, heir], tmp_path / "starts", idempotent=True) as run_ids:
        await more(run_ids, 20)
        doomed.kill()
    assert set(await endings(heir, run_ids)) == {"completed"}
    assert most_starts(tmp_path / "starts", by_attempt=True) == 1
    async with heir.client() as client:
        assert (await until(client.watch(plain.id), "node_failed")).error.reason == "INTERRUPTED"
        assert (await client.run(graph(node("a", concurrency={"key": "k"})))).status == "completed"


async def test_a_frozen_replica_wakes_to_append_and_start_nothing_and_joins_anew(
    start_server, postgres_url, tmp_path
):
    frozen, heir = [start_server(*FLAGS, store=postgres_url) for _ in "12"]
    starts = tmp_path / "starts"
    async with frozen.client() as client:
        marker = await client.submit(graph(node("nap", "gate", idempotent=True)))
        await until(client.watch(marker.id), "node_started")
    async with load([frozen], starts, idempotent=True) as run_ids:
        await more(run_ids)
        frozen.process.send_signal(signal.SIGSTOP)
    async with heir.client() as client:
        await until(client.watch(marker.id), "node_retrying")
        assert set(await endings(heir, run_ids)) == {"completed"}
        before = repr([await events_of(client, run_id) for run_id in run_ids])
        frozen.process.send_signal(signal.SIGCONT)
        await asyncio.to_thread(frozen.wait_for_log, "the lease ran out: giving up all runs")
    async with frozen.client() as client:
        assert (await client.run(graph(node("a", "echo")))).status == "completed"
        assert await client.cancel(marker.id) == "cancelled"
        assert repr([await events_of(client, run_id) for run_id in run_ids]) == before
    assert most_starts(starts, by_attempt=True) == 1


async def test_a_rolling_restart_under_load_fails_no_run_and_repeats_no_node(
    start_server, postgres_url, tmp_path
):
    servers = [start_server("--plugin", PLUGIN, store=postgres_url) for _ in "12"]
    async with load(servers, tmp_path / "starts") as run_ids:
        for server in servers:
            await more(run_ids)
            assert await asyncio.to_thread(server.stop) == 0
            await asyncio.to_thread(server.start)
        await more(run_ids)
    assert set(await endings(servers[0], run_ids)) == {"completed"}
    assert most_starts(tmp_path / "starts") == 1


@pytest.mark.parametrize("how", ["stop", "kill"])
async def test_a_restart_of_postgresql_under_load_loses_nothing(
    start_server, own_postgres, connect_worker, tmp_path, how
):
    url = own_postgres.new_database()
    servers = [start_server("--plugin", PLUGIN, store=url) for _ in "12"]
    worker = await connect_worker(servers[0], "far")
    async with load(servers, tmp_path / "starts") as run_ids, servers[1].client() as client:
        remote = await client.submit(graph(*chain(2, "far")))
        given = await worker.assignment()
        await more(run_ids, 20)
        await asyncio.to_thread(getattr(own_postgres, how))
        await worker.finish(given)
        await asyncio.to_thread(own_postgres.start)
        await more(run_ids)
        await worker.finish(await worker.assignment())
    assert set(await endings(servers[0], [*run_ids, remote.id])) == {"completed"}
    assert most_starts(tmp_path / "starts") == 1


async def test_a_worker_keeps_its_work_when_its_replica_and_its_runs_owner_dies(
    start_server, postgres_url, connect_worker
):
    doomed, heir = [start_server(*FLAGS, store=postgres_url) for _ in "12"]
    worker = await connect_worker(doomed, "far")
    async with doomed.client() as client:
        run = await client.submit(graph(node("a", "far")))
    given = await worker.assignment()
    doomed.kill()
    await worker.connect(heir)
    await worker.finish(given, "kept")
    assert not (await worker.acknowledgement()).refused
    async with heir.client() as client:
        done = (await client.get(run.id)).nodes["a"]
    assert (done.output, done.attempts) == ("kept", 1)


async def test_a_replica_takes_over_only_runs_whose_types_it_knows(start_server, postgres_url):
    able, unable = start_server(*FLAGS, store=postgres_url), start_server(store=postgres_url)
    async with able.client() as client:
        body = graph(node("inner", "echo"))
        nap = node("nap", "sleep", {"duration_ms": 10**7})
        hard = await client.submit(
            graph(nap, node("a", "graph", {"graph": body}, join="always", depends_on="nap"))
        )
        await client.pause(hard.id)
        stuck = await client.submit(graph(node("a", "gate", idempotent=True)))
        easy = await client.submit(graph(node("a", "sleep", {"duration_ms": 1000})))
    able.kill()
    async with unable.client() as client:
        assert (await client.wait(easy.id)).status == "completed"
        assert statuses(await client.get(stuck.id)) == {"a": "running"}
        await client.resume(hard.id)
        await client.cancel(hard.id, node_id="nap")
        able.start()
        await until(client.watch(stuck.id), "node_retrying")
        await until(client.watch(hard.id), "node_completed", "a/inner")


async def test_a_postgresql_that_stalls_for_longer_than_a_lease_costs_no_replica_its_own(
    start_server, own_postgres
):
    url = own_postgres.new_database()
    servers = [start_server("--plugin", PLUGIN, store=url) for _ in "12"]
    async with servers[0].client() as first, servers[1].client() as second:
        held = graph(node("a", "gate", {"name": "stall"}))
        runs = [(client, await client.submit(held)) for client in (first, second)]
        with own_postgres.frozen():
            await asyncio.sleep(6.5)
        for client, run in runs:
            await client.run(graph(node("a", "open", {"name": "stall"})))
            assert (await client.wait(run.id)).status == "completed"


async def test_a_run_can_be_cancelled_while_its_replica_drains(start_server, postgres_url):
    draining, other = [start_server("--plugin", PLUGIN, store=postgres_url) for _ in "12"]
    async with draining.client() as client:
        run = await client.submit(graph(node("a", "gate")))
    draining.process.terminate()
    draining.wait_for_log("shutting down")
    async with other.client() as client:
        assert await client.cancel(run.id) == "cancelled"
        assert statuses(await client.get(run.id)) == {"a": "cancelled"}


async def test_replicas_with_and_without_a_pooler_share_runs_and_take_them_over(
    start_server, postgres_url
):
    with postgres.pgbouncer(postgres.shared_server()) as pooled:
        direct = start_server(*FLAGS, store=postgres_url)
        behind = start_server(*FLAGS, store=pooled(postgres_url))
        held = graph(node("a", "gate", {"attempts": 1}, idempotent=True, concurrency={"key": "k"}))
        async with direct.client() as near, behind.client() as far:
            run = await far.submit(graph(node("a", "gate")))
            assert await near.cancel(run.id) == "cancelled"
            run = await near.submit(held)
            await until(far.watch(run.id), "node_started")
            direct.kill()
            assert (await far.wait(run.id)).status == "completed"
        behind.kill()
        behind.store = postgres_url  # Its runs are checked after the pooler has gone.
