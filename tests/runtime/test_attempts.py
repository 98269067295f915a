import asyncio
from datetime import timedelta

import pytest

from tests.graphs import chain, events_of, finish, graph, node
from tests.harness import PLUGIN, until


def of_kind(events, kind, node_id):
    return [event for event in events if (event.kind, event.node_id) == (kind, node_id)]


async def test_retries_back_off_and_stop_at_the_first_success(client):
    retry = {"count": 9, "delay": "8ms", "max_delay": "20ms"}
    run = await client.run(graph(node("a", "fail", {"times": 3}, retry=retry)))
    assert run.output == {"a": {"attempt": 4}}
    events = await events_of(client, run.id)
    retries, starts = of_kind(events, "node_retrying", "a"), of_kind(events, "node_started", "a")
    first, second, third = ((e.due - e.time) / timedelta(milliseconds=1) for e in retries)
    assert 8 <= first <= 10 and 16 <= second <= 20 and third == 20
    assert all(start.time >= wait.due for wait, start in zip(retries, starts[1:], strict=True))


async def test_a_handler_can_refuse_or_delay_its_retries(client):
    final = node("final", "fail", {"error": {"retryable": False}}, retry=5)
    delayed = node("delayed", "fail", {"times": 1, "error": {"retry_after": 0.2}}, retry=1)
    run = await finish(client, graph(final, delayed))
    assert run.nodes["final"].attempts == 1
    (retry,) = of_kind(await events_of(client, run.id), "node_retrying", "delayed")
    assert retry.due - retry.time == timedelta(seconds=0.2)


@pytest.mark.parametrize(
    "work", [("gate", None), ("patient", None), ("sleep", {"duration_ms": 60_000})], ids=str
)
async def test_every_attempt_gets_its_full_timeout(client, work):
    run = await finish(
        client, graph(node("a", *work, timeout="25ms", retry={"count": 10, "delay": 0}))
    )
    assert (run.nodes["a"].attempts, run.nodes["a"].error.reason) == (11, "TIMEOUT")
    events = [event for event in await events_of(client, run.id) if event.node_id]
    for started, ended in zip(events[::2], events[1::2], strict=True):
        # The event loop's timers count whole milliseconds.
        assert ended.time - started.time >= timedelta(milliseconds=24)


async def test_a_handler_that_ignores_its_timeout_is_given_up_on(client):
    run = await client.run(graph(node("a", "stuck", timeout="10ms")))
    assert run.error.reason == "TIMEOUT"


async def test_waiting_for_a_slot_uses_no_timeout_and_timers_need_no_slot(start_server):
    server = start_server("--plugin", PLUGIN, "--limit", "running_nodes=1")
    async with server.client() as client:
        holder = await client.submit(graph(node("holder", "gate")))
        timer = node("timer", "sleep", {"duration_ms": 300})
        queued = await client.submit(graph(node("queued", "echo", timeout="200ms"), timer))
        events = client.watch(queued.id)
        await until(events, "node_completed", "timer")
        assert (await client.get(queued.id)).nodes["queued"].status == "pending"
        await client.cancel(holder.id)
        await until(events, "workflow_completed")


async def test_a_small_run_does_not_queue_behind_a_wide_one(start_server, tmp_path):
    server = start_server("--plugin", PLUGIN, "--limit", "running_nodes=2")
    work = {"path": str(tmp_path / "starts"), "seconds": 0.02}
    async with server.client() as client:
        wide = await client.submit(graph(*(node(f"n{at}", "record", work) for at in range(2000))))
        assert (await client.run(graph(*chain(3, "echo")))).status == "completed"
        assert (await client.get(wide.id)).status == "running"


async def test_a_handler_sees_its_context_and_its_reports_reach_watchers(client):
    nodes = node("a", "context"), node("off", if_="false")
    run = await finish(
        client, graph(*nodes, node("b", "context", depends_on=["a", "off"], join="any"))
    )
    a, b = run.nodes["a"].output, run.nodes["b"].output
    assert (b["run_id"], b["node_id"], b["inputs"]) == (run.id, "b", {"a": [a, {"cost": 3}]})
    assert a["key"] != b["key"]
    _, progress, chunk, completed = [e for e in await events_of(client, run.id) if e.node_id == "a"]
    assert (progress.fraction, progress.message) == (0.5, "half")
    assert (chunk.channel, chunk.text, completed.metadata) == (
        "notes",
        "from a thread",
        {"cost": 3},
    )


@pytest.mark.parametrize(
    ("how", "reason", "words"),
    [
        ("exit", "FAILED", "SystemExit"),
        ("stop_iteration", "FAILED", "StopIteration"),
        ("cancelled", "FAILED", "CancelledError"),
        ("surrogate_error", "FAILED", "bad \\udcff name"),
        ("nan", "INVALID_OUTPUT", "NaN"),
        ("bad_model", "INVALID_OUTPUT", "KeyError"),
        ("object", "INVALID_OUTPUT", "object"),
        ("forbidden", "INVALID_OUTPUT", "output: "),
        ("loop", "LIMIT_EXCEEDED", "contains itself"),
    ],
)
async def test_a_misbehaving_handler_fails_only_its_node(client, how, reason, words):
    run = await finish(client, graph(node("a", "misbehave", {"how": how}), node("b", "echo")))
    assert (run.nodes["a"].error.reason, run.nodes["b"].status) == (reason, "completed")
    assert words in run.nodes["a"].error.message


async def test_too_much_output_fails_with_the_size_and_the_limit(start_server):
    limits = "--limit", "value_bytes=1000", "--limit", "stream_bytes=1000"
    async with start_server("--plugin", PLUGIN, *limits).client() as client:
        big, talk, many = await asyncio.gather(
            client.run(graph(node("a", "big", {"size": 2000}))),
            client.run(graph(node("a", "talk", {"chunks": ["x" * 600], "repeat": 2}))),
            client.run(graph(*(node(name, "big", {"size": 600}) for name in "ab"))),
        )
    assert {run.error.reason for run in (big, talk)} == {"LIMIT_EXCEEDED"}
    assert "2,002, over the limit of 1,000 (value_bytes)" in big.error.message
    assert "1,200, over the limit of 1,000 (stream_bytes)" in talk.error.message
    assert many.output == dict.fromkeys("ab", "x" * 600)
