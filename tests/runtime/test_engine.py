"""What only an engine in this process can show: faults inside it, and what it keeps in memory."""

import asyncio
import gc
import json
import sqlite3
import threading
import weakref

import pytest

from dagwire.execution.reports import AttemptStreamed
from dagwire.v1.events_pb2 import EventBatch
from dagwire_server.base.errors import RequestIdReusedError, UnavailableError
from dagwire_server.base.masking import Secrets
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.boot.config import Config
from dagwire_server.core.commands import CancelRun, EndWait
from dagwire_server.core.machine import Machine
from dagwire_server.core.records import Answer
from dagwire_server.core.transitions import RUN_CANCELLED, RUN_COMPLETED, RUN_FAILED
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.nodes.policy import Policy
from dagwire_server.nodes.registry import build_registry
from dagwire_server.runtime.engine import Engine, EngineOptions
from dagwire_server.runtime.runs import run as run_module
from dagwire_server.runtime.runs import run_cache, value_loader
from dagwire_server.runtime.services.submission import Submission
from dagwire_server.store.errors import StoreError
from dagwire_server.store.sqlite import SqliteStore
from dagwire_server.telemetry.process import Telemetry
from tests.graphs import chain, graph, node
from tests.harness import PLUGIN
from tests.stream_checker import check_store, stored_runs


@pytest.fixture
def ready():
    return asyncio.Event()


@pytest.fixture
async def engine(tmp_path, monkeypatch, ready):
    for module in (run_cache, run_module):
        monkeypatch.setattr(module, "DORMANT_SECONDS", 0.1)
    config = Config(store=tmp_path / "store.db", policy=Policy(workspace=tmp_path))
    registry = build_registry(config.policy, config.limits, [PLUGIN])
    registry.catalogue["buggy"] = TypeInfo(name="buggy", description="", evaluate=lambda _: 1 / 0)
    store = SqliteStore(tmp_path / "store.db")
    observer = Telemetry(serves_metrics=False).observer("default")
    options = EngineOptions(
        config.limits,
        MemoryBudget(config.limits.memory_bytes),
        on_readiness=lambda is_ready: is_ready and ready.set(),
    )
    running = await Engine.open(store, registry, Secrets({}), options, observer)
    yield running
    await running.shut_down(0)
    await store.close()
    check_store(tmp_path / "store.db")


async def submit(engine, plan, request_id="", wait=True):
    run = await engine.submissions.submit(Submission(json.dumps(plan)), request_id)
    summary = await engine.waiting.at_rest(run.run_id) if wait else run.summary
    return await engine.history.view(run.run_id), summary.status


async def last_kind(engine, run_id):
    pages = [page async for page in engine.bus.follow_run(run_id, 0)]
    return EventBatch.FromString(pages[-1][-1].events).events[-1].WhichOneof("kind")


async def test_a_commit_that_fails_after_landing_is_not_repeated(engine, tmp_path, ready):
    append = engine.store.append

    async def lose_each_first_reply(appends, *, resend):
        outcomes = await append(appends, resend=resend)
        if not resend:
            raise StoreError("the reply was lost")
        return outcomes

    engine.store.append = lose_each_first_reply
    plan = graph(*chain(3, "record", {"path": str(tmp_path / "starts")}))
    with pytest.raises(UnavailableError):
        await submit(engine, plan, "r1")
    await ready.wait()
    (run_id,) = stored_runs(tmp_path / "store.db")
    assert await last_kind(engine, run_id) == "workflow_completed"

    engine.store.append = append
    state, status = await submit(engine, plan, "r1")
    assert (state.run_id, status) == (run_id, RUN_COMPLETED)
    assert len((tmp_path / "starts").read_text().splitlines()) == 3


async def test_nothing_is_answered_or_started_before_its_commit(engine, tmp_path):
    append = engine.store.append
    writing, disk = asyncio.Event(), asyncio.Event()

    async def slow_append(appends, *, resend):
        writing.set()
        await disk.wait()
        return await append(appends, resend=resend)

    engine.store.append = slow_append
    plan = graph(node("a", "record", {"path": str(tmp_path / "starts")}))
    answer = asyncio.create_task(submit(engine, plan, wait=False))
    await writing.wait()
    assert await engine.store.head() == 0
    assert not answer.done()
    assert not (tmp_path / "starts").exists()
    disk.set()
    assert await last_kind(engine, (await answer)[0].run_id) == "workflow_completed"


async def test_a_bug_fails_its_own_run_alone(engine):
    buggy = graph(node("held", "gate"), node("a", "echo"), node("b", "buggy", depends_on="a"))
    (state, status), (_, other) = await asyncio.gather(
        submit(engine, buggy), submit(engine, graph(*chain(5, "echo")))
    )
    assert (status, state.error.reason, other) == (RUN_FAILED, "INTERNAL", RUN_COMPLETED)


async def test_finished_and_idle_runs_leave_memory_and_timers_still_fire(engine):
    await submit(engine, graph(node("a", "echo")))
    sleeper = graph(node("a", "sleep", {"duration_ms": 500}))
    (woken, _), (cancelled, _) = [await submit(engine, sleeper, wait=False) for _ in "12"]
    assert not engine.run_cache.runs
    assert await engine.send(cancelled.run_id, CancelRun(), "") == RUN_CANCELLED
    assert await last_kind(engine, woken.run_id) == "workflow_completed"
    assert (await submit(engine, sleeper))[1] == RUN_COMPLETED
    assert not engine.run_cache.runs


async def test_a_report_after_its_attempt_cannot_bring_back_a_run_that_left(engine, tmp_path):
    plan = graph(
        node("beat", "heartbeat"),
        node("nap", "sleep", {"duration_ms": 500}, depends_on="beat"),
        node("once", "record", {"path": str(tmp_path / "starts")}, depends_on="nap"),
    )
    state, _ = await submit(engine, plan, wait=False)
    assert await last_kind(engine, state.run_id) == "workflow_completed"
    assert len((tmp_path / "starts").read_text().splitlines()) == 1


async def test_a_run_that_the_store_can_never_take_stops_no_other(engine):
    await engine.store._writer.run(lambda db: db.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 5000))
    huge, small = await asyncio.gather(
        submit(engine, graph(node("a", "gate", {"v": "x" * 9000}))),
        submit(engine, graph(node("a", "echo"))),
        return_exceptions=True,
    )
    assert "the store refused the run" in str(huge)
    assert small[1] == RUN_COMPLETED
    assert not engine.run_cache.runs


async def test_a_watch_can_start_from_a_commit_that_is_not_yet_published(engine):
    state, _ = await submit(engine, graph(node("a", "gate")), wait=False)
    append, landed, release = engine.store.append, asyncio.Event(), asyncio.Event()

    async def answer_late(appends, *, resend):
        outcomes = await append(appends, resend=resend)
        landed.set()
        await release.wait()
        return outcomes

    engine.store.append = answer_late
    cancel = asyncio.create_task(engine.send(state.run_id, CancelRun(force=True), ""))
    await landed.wait()
    seen = (await engine.history.view(state.run_id)).sequence
    assert [page async for page in engine.bus.follow_run(state.run_id, seen)] == []
    release.set()
    assert await cancel == RUN_CANCELLED


async def test_slow_expressions_leave_the_loop_its_turns(engine):
    nodes = [node(f"n{at}", if_=f"length(input.rows[?@.k == {at}]) > 0") for at in range(100)]
    state, _ = await submit(engine, graph(*nodes, input={"rows": [{"k": 1}] * 20_000}))
    pages = [page async for page in engine.bus.follow_run(state.run_id, 0)]
    assert sum(map(len, pages)) > 5


async def test_a_store_that_cannot_grant_a_key_is_asked_again_only_after_a_pause(engine):
    admit, times = engine.store.admit, []

    async def fail_at_first(requests, now):
        times.append(now)
        if len(times) < 3:
            raise StoreError("no answer")
        return await admit(requests, now)

    engine.store.admit = fail_at_first
    assert (await submit(engine, graph(node("a", "echo", concurrency={}))))[1] == RUN_COMPLETED
    assert times[2] - times[0] > 400_000


async def test_a_run_goes_on_from_its_checkpoint_without_planning_what_has_completed(engine):
    ask = node("ask", "human", {"prompt": "${{ nodes.n599.output.n }}?"})
    plan = graph(*chain(600, "value", {"n": "seven"}), ask, open=True)
    state, _ = await submit(engine, plan)
    while state.run_id in engine.run_cache.runs:
        await asyncio.sleep(0.01)
    async with engine.run_cache.pin(state.run_id) as (run, _):
        assert run.machine.is_partial
    await engine.send(state.run_id, EndWait("ask", Answer(approved=True)), "")
    late = engine.compiler.read_extension(
        json.dumps([node("late", "value", "${{ nodes.n3.output }}")])
    )
    status, _ = await engine.extend(state.run_id, late, "", close=True, wait=True)
    output = json.loads((await engine.history.view(state.run_id)).output)
    assert (status, [*output], output["late"]) == (RUN_COMPLETED, ["ask", "late"], {"n": "seven"})


async def test_a_node_that_waits_long_for_its_rate_keeps_the_value_that_it_reads(
    engine, monkeypatch
):
    monkeypatch.setattr(value_loader, "_RESERVED_SECONDS", 0.01)
    monkeypatch.setattr(engine.run_cache.loader, "_cache_bytes", 0)
    params, rate = {"text": "${{ nodes.text.output }}"}, {"key": "k", "per_second": 10}
    reader = node("reader", "fail", {"times": 0, **params}, rate=rate, for_each=[0, 1])
    async with asyncio.timeout(20):
        _, status = await submit(engine, graph(node("text", "big", {"size": 300_000}), reader))
    assert status == RUN_COMPLETED


async def test_a_checkpoint_that_fails_stops_nothing(engine, monkeypatch):
    monkeypatch.setattr(Machine, "checkpoint", lambda _: 1 / 0)
    await submit(engine, graph(node("ask", "human", {"prompt": "Go on?"})))
    assert (await submit(engine, graph(node("other"))))[1] == RUN_COMPLETED


async def test_a_resend_gets_its_run_though_its_graph_would_now_be_refused(engine):
    plan = graph(node("a", "buggy"))
    first, _ = await submit(engine, plan, "r1")
    del engine.submissions._compiler.catalogue["buggy"]
    assert (await submit(engine, plan, "r1"))[0].run_id == first.run_id
    with pytest.raises(RequestIdReusedError):
        await submit(engine, graph(node("b", "buggy")), "r1")
    with pytest.raises(InvalidGraphError):
        await submit(engine, plan, "r2")


async def test_much_streamed_text_is_spread_over_commits(engine):
    append, sizes = engine.store.append, []

    async def measured(appends, *, resend):
        sizes.append(sum(len(entry.events) for each in appends for entry in each.entries))
        return await append(appends, resend=resend)

    engine.store.append = measured
    state, _ = await submit(engine, graph(node("a", "gate", {"name": "never"})), wait=False)
    run = engine.run_cache.runs[state.run_id]
    await run.when(lambda state: state.nodes["a"].attempts or None)
    for _ in range(100):
        run.send(AttemptStreamed("a", 1, "out", "x" * 200_000))
    async with asyncio.timeout(20):
        while sum(sizes) < 20_000_000:
            await run.when(lambda _: True)
    assert max(sizes) < 10_000_000


async def test_a_loaded_run_is_not_planned_on_the_loop_for_its_next_checkpoint(engine, monkeypatch):
    ask, last = (node(name, "human", {"prompt": "Go on?"}) for name in ("ask", "last"))
    fan = node("fan", for_each=[0] * 600, depends_on="ask")
    plan = graph(*chain(600, "value", {"n": 1}), ask, fan, last)
    state, _ = await submit(engine, plan)
    whole_plan, threads = Machine.whole_plan, []

    def planned(machine):
        threads.append(threading.current_thread())
        return whole_plan(machine)

    async def checkpoint():
        if run := engine.run_cache.runs.get(state.run_id):
            await run.when(lambda _: None)
        return await engine.store.read_checkpoint(state.run_id)

    first = await checkpoint()
    monkeypatch.setattr(Machine, "whole_plan", planned)
    await engine.send(state.run_id, EndWait("ask", Answer(approved=True)), "")
    assert await checkpoint() != first
    assert threads
    assert threading.main_thread() not in threads


async def test_a_run_that_has_ended_is_freed_without_a_collection(engine):
    plan = graph(node("fan", "echo", for_each=[0, 1]), node("nap", "sleep", {"duration_ms": 1}))
    gc.disable()
    try:
        started = await engine.submissions.submit(Submission(json.dumps(plan)), "")
        values = weakref.ref(engine.run_cache.runs[started.run_id].machine.values)
        await engine.waiting.at_rest(started.run_id)
        await submit(engine, graph(node("next", "echo")))
        assert values() is None
    finally:
        gc.enable()
