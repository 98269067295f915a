import asyncio
import contextlib
import json
from collections import Counter
from random import Random

import grpc

from dagwire.v1 import engine_pb2
from tests.graphs import chain, events_of, graph, node, statuses
from tests.harness import PLUGIN, sqlite_only, until
from tests.stream_checker import stored_runs

KILLS = 12


async def test_killing_the_server_under_load_loses_and_repeats_nothing(start_server, tmp_path):
    server = start_server("--plugin", PLUGIN)
    work = {"path": str(tmp_path / "starts"), "seconds": 0.003}
    plan = graph(
        *chain(3, "record", work, idempotent=True),
        node("once", "record", work, depends_on="n0", allow_failure=True),
        node("twice", "record", work, retry={"count": 1, "delay": 0}, allow_failure=True),
        node("timer", "sleep", {"duration_ms": 5}, depends_on=["once", "twice"]),
        node("end", "value", {"v": "${{ nodes.n2.output }}"}, depends_on="timer"),
    )
    message = {"document": json.dumps(plan)}
    seen, random = {}, Random(1)

    async def load(raw, enough):
        with contextlib.suppress(grpc.RpcError):
            while True:
                events = seen[(await raw.SubmitGraph(**message)).run_id] = []
                async for response in raw.WatchEvents(run_id=next(reversed(seen))):
                    events += response.events
                    enough()

    for _ in range(KILLS):
        left = random.randint(1, 300)

        def kill_when_enough():
            nonlocal left
            left -= 1
            if not left:
                server.process.kill()

        async with server.raw() as raw:
            await asyncio.gather(*(load(raw, kill_when_enough) for _ in range(16)))
        server.restart()

    async with server.client() as client:
        async for run in client.list():
            assert (await events_of(client, run.id))[-1].kind == "workflow_completed"

    stored = {run_id: events for run_id, (_, events) in stored_runs(server.store).items()}
    for run_id, events in seen.items():
        assert stored[run_id][: len(events)] == events
    everything = [event for events in stored.values() for event in events]
    assert sum(e.node_retrying.error.reason == "INTERRUPTED" for e in everything) >= KILLS / 2

    # The stream checker bounds the logged starts. The real ones must be among those, once each.
    logged = {
        f"{e.run_id} {e.node_id} {e.attempt}" for e in everything if e.HasField("node_started")
    }
    real = Counter((tmp_path / "starts").read_text().splitlines())
    assert set(real) <= logged
    assert set(real.values()) == {1}


async def test_a_crash_interrupts_attempts_by_the_rules(start_server):
    server = start_server("--plugin", PLUGIN)
    held = {"name": "later"}
    async with server.client() as client:
        run = await client.submit(
            graph(
                node("done", "big", {"size": 500_000}),
                node("plain", "gate", held, depends_on="done"),
                node("retried", "gate", held, depends_on="done", retry=1),
                node("idempotent", "gate", held, depends_on="done", idempotent=True),
                node("reader", "value", "${{ length(nodes.done.output) }}", depends_on="retried"),
            )
        )
        await until(client.watch(run.id), "node_started", "idempotent")
        server.restart()
        await client.run(graph(node("open", "open", held)))
        await events_of(client, run.id)
        nodes = (await client.get(run.id)).nodes
    assert (nodes["plain"].error.reason, nodes["plain"].attempts) == ("INTERRUPTED", 1)
    assert nodes["retried"].output == nodes["idempotent"].output == {"attempt": 2}
    assert (nodes["done"].attempts, nodes["reader"].output) == (1, 500_000)


async def test_timers_deadlines_and_cancels_survive_a_crash(start_server):
    server = start_server("--plugin", PLUGIN)
    clean_up = node("clean", "gate", {"name": "later"}, finally_=True, idempotent=True)
    async with server.client() as client:
        timer = await client.submit(graph(node("a", "sleep", {"duration_ms": 1500})))
        late = await client.submit(graph(node("a", "sleep", {"duration_ms": 10**9}), deadline=1500))
        cancelled = await client.submit(graph(node("a", "gate"), clean_up))
        await client.cancel(cancelled.id)
        server.restart()
        await client.run(graph(node("open", "open", {"name": "later"})))

        _, started, completed, _ = await events_of(client, timer.id)
        assert completed.time >= started.due
        assert (await events_of(client, late.id))[-1].error.reason == "TIMEOUT"
        assert (await events_of(client, cancelled.id))[-1].kind == "workflow_cancelled"


@sqlite_only  # A replica leaves such a run to others.
async def test_a_run_whose_plugin_is_missing_waits_for_it(start_server):
    server = start_server("--plugin", PLUGIN)
    async with server.client() as client:
        run = await client.submit(
            graph(
                node("a", "gate", idempotent=True), node("b", "echo", depends_on="a", join="always")
            )
        )
        server.flags = []
        server.restart()
        warning = server.wait_for_log("a run waits for node types that no plugin provides")
        assert (warning["run_id"], warning["types"]) == (run.id, ["echo", "gate"])
        await client.cancel(run.id, "a")

        server.flags = ["--plugin", PLUGIN]
        server.restart()
        await events_of(client, run.id)
        assert statuses(await client.get(run.id)) == {"a": "cancelled", "b": "completed"}


async def test_a_restart_under_a_stricter_policy_holds_for_stored_runs(start_server):
    server = start_server("--plugin", PLUGIN, "--allow-shell")
    later = node("b", "shell", {"command": "true"}, depends_on="a", join="always")
    async with server.client() as client:
        run = await client.submit(graph(node("a", "gate"), later))
        server.flags.remove("--allow-shell")
        server.restart()
        failed = await until(client.watch(run.id), "node_failed", "b")
    assert (failed.error.reason, failed.attempt) == ("NOT_ALLOWED", 0)


async def test_a_damaged_run_does_not_stop_the_others_from_resuming(start_server):
    server = start_server()
    async with server.client() as client:
        damaged, sound = [
            await client.submit(graph(node("a", "sleep", {"duration_ms": 1500}))) for _ in "12"
        ]
        server.kill()
        server.query("DELETE FROM log WHERE run_id = ?", damaged.id)
        server.start()
        assert (await events_of(client, sound.id))[-1].kind == "workflow_completed"
    assert server.wait_for_log("cannot resume a run")["run_id"] == damaged.id
    async with server.raw() as raw:
        listed = await raw.ListRuns(status=engine_pb2.RUN_STATUS_RUNNING)
    assert [run.run_id for run in listed.runs] == [damaged.id]
