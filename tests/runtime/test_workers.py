import asyncio
import json

import grpc
import pytest

import dagwire
from dagwire.v1 import events_pb2
from dagwire.v1 import worker_pb2 as pb
from tests.graphs import events_of, finish, graph, node, statuses
from tests.harness import until

SHORT_LEASE = ("--limit", "worker_lease_ms=4000")


async def outcome(client, run_id):
    await events_of(client, run_id)
    return await client.get(run_id)


async def test_a_worker_gets_params_and_inputs_and_its_news_reaches_watchers(
    server, client, connect_worker, unique
):
    worker = await connect_worker(server, unique)
    first = node("first", "value", {"n": 10**30})
    run = await client.submit(graph(first, node("a", unique, {"m": "${{ nodes.first.output.n }}"})))
    given = await worker.assignment()
    assert json.loads(given.params_json) == {"m": 10**30}
    assert json.loads(given.inputs["first"].output_json) == {"n": 10**30}
    assert (given.id.run_id, given.id.node_id, given.id.attempt) == (run.id, "a", 1)

    updates = [{"progress": {"fraction": 0.5}}, {"output": {"text": "héllo"}}]
    await worker.send(updates=[pb.Update(id=given.id, **each) for each in updates])
    await worker.finish(given, [1], metadata_json=b'{"k": 1}', usage={"input_tokens": 7})
    assert not (await worker.acknowledgement()).refused
    done = (await client.get(run.id)).nodes["a"]
    assert (done.status, done.output, done.metadata) == ("completed", [1], {"k": 1})
    assert (done.worker_id, done.usage.input_tokens) == (worker.id, 7)
    kinds = [event.kind for event in await events_of(client, run.id) if event.node_id == "a"]
    assert kinds == ["node_started", "node_progress", "node_output", "node_usage", "node_completed"]


async def test_work_is_spread_over_workers_and_none_gets_more_than_its_capacity(
    server, client, connect_worker, unique
):
    workers = [await connect_worker(server, unique, capacity=2) for _ in range(2)]
    run = await client.submit(graph(*(node(f"n{at}", unique) for at in range(5))))
    given = [(worker, await worker.assignment()) for worker in workers * 2]
    assert [*statuses(await client.get(run.id)).values()].count("pending") == 1
    await workers[1].finish(given.pop()[1])
    given.append((workers[1], await workers[1].assignment()))
    for worker, assignment in given:
        await worker.finish(assignment)
    assert (await outcome(client, run.id)).status == "completed"


async def test_a_type_stays_known_across_a_restart_and_its_nodes_say_why_they_wait(
    start_server, connect_worker
):
    own = start_server()
    schema = json.dumps({"type": "object", "required": ["x"]})
    worker = await connect_worker(own, pb.ServedType(name="far", params_schema_json=schema))
    await worker.hang_up()
    own.restart()
    async with own.client() as client:
        with pytest.raises(dagwire.InvalidGraphError, match='"x" is a required'):
            await client.submit(graph(node("a", "far")))
        run = await client.submit(graph(node("a", "far", {"x": 1})))
        await until(client.watch(run.id), "node_queued")
        waiting = (await client.get(run.id)).nodes["a"]
        assert waiting.status == "pending"
        assert waiting.wait_reason == 'it waits for a worker of type "far"'

        await worker.connect(own)
        await worker.finish(await worker.assignment())
        assert (await outcome(client, run.id)).nodes["a"].wait_reason is None
        with pytest.raises(dagwire.ConflictError, match="a worker still serves"):
            await client.delete_type("far")
        await worker.send(draining=True)
        assert await worker.call.code() == grpc.StatusCode.OK
        await client.delete_type("far")
        with pytest.raises(dagwire.InvalidGraphError, match="unknown task type"):
            await client.submit(graph(node("a", "far", {"x": 1})))


@pytest.mark.parametrize(
    ("types", "capacity", "words"),
    [
        (["http"], 1, 'itself runs the type "http"'),
        (["echo"], 1, 'itself runs the type "echo"'),
        (["shell"], 1, "--delegate shell"),
        (["a", "a"], 1, "announced twice"),
        ([], 1, "the number of types is 0"),
        (["a"], 0, "capacity is 0"),
        ([pb.ServedType(name="a", params_schema_json="{")], 1, "invalid params schema"),
        ([pb.ServedType(name="a", output_schema_json='{"type": 3}')], 1, "invalid output schema"),
    ],
)
async def test_a_bad_hello_is_refused_with_its_cause(
    server, connect_worker, types, capacity, words
):
    with pytest.raises(grpc.RpcError) as refusal:
        await connect_worker(server, *types, capacity=capacity)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert words in refusal.value.details()


async def test_each_bad_result_fails_its_own_node_and_the_stream_lives_on(
    server, client, connect_worker, unique
):
    schema = json.dumps({"not": {"const": "forbidden"}})
    worker = await connect_worker(server, pb.ServedType(name=unique, output_schema_json=schema))
    cases = [
        ({"output_json": b"{"}, "INVALID_OUTPUT", "not JSON"),
        ({"output_json": b'"\xff"'}, "INVALID_OUTPUT", "not JSON"),
        ({"output_json": b'"forbidden"'}, "INVALID_OUTPUT", "output"),
        ({"output_json": b"[" * 100_000}, "LIMIT_EXCEEDED", "nested too deeply"),
        ({"output_json": b"[" * 300 + b"]" * 300}, "LIMIT_EXCEEDED", "json_depth"),
        ({"output_json": b" " * (2**25 + 1)}, "LIMIT_EXCEEDED", "33,554,433"),
        ({"metadata_json": b"[1]"}, "INVALID_OUTPUT", "must be an object"),
        ({"usage": {"cost": float("nan")}}, "INVALID_OUTPUT", "spent"),
        ({"failure": {"message": "no", "retry_after_ms": float("inf")}}, "FAILED", "no"),
    ]
    for fields, reason, words in cases:
        run = await client.submit(graph(node("a", unique)))
        await worker.finish(await worker.assignment(), **fields)
        error = (await outcome(client, run.id)).nodes["a"].error
        assert (error.reason, words in error.message) == (reason, True), error


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        ({"reason": "INTERRUPTED", "cause": "FAILURE_CAUSE_HANDLER"}, "FAILED"),
        ({"reason": "OWN", "cause": "FAILURE_CAUSE_TIMEOUT"}, "TIMED_OUT"),
        ({"cause": "FAILURE_CAUSE_SHUTDOWN"}, "INTERRUPTED"),
        ({"cause": "FAILURE_CAUSE_PROCESS_LOST"}, "WORKER_LOST"),
        ({"cause": "FAILURE_CAUSE_CRASH"}, "CRASHED"),
        ({"reason": "TIMEOUT", "cause": 99}, "FAILED"),
        ({"reason": "TIMEOUT"}, "TIMED_OUT"),
        ({"reason": "INTERRUPTED"}, "INTERRUPTED"),
        ({"reason": "INTERRUPTED", "permanent": True}, "FAILED"),
        ({"reason": "NOT_STARTED"}, "FAILED"),
    ],
    ids=str,
)
async def test_a_failures_kind_comes_from_its_cause_and_only_an_older_workers_from_its_reason(
    server, client, raw, connect_worker, unique, failure, kind
):
    worker = await connect_worker(server, unique)
    run = await client.submit(graph(node("a", unique)))
    await worker.finish(await worker.assignment(), failure=failure)
    await events_of(client, run.id)
    (state,) = (await raw.GetRun(run_id=run.id)).nodes
    assert events_pb2.ErrorKind.Name(state.error.kind) == f"ERROR_KIND_{kind}"


async def test_running_totals_count_once_across_streams_and_restarts(start_server, connect_worker):
    own = start_server()
    worker = await connect_worker(own, "far")
    async with own.client() as client:
        run = await client.submit(graph(node("a", "far")))
        given = await worker.assignment()

        async def report(*totals):
            usages = [{"input_tokens": each, "cost": each / 10} for each in totals]
            await worker.send(updates=[pb.Update(id=given.id, usage=each) for each in usages])

        await report(1, 3, 3, 2)
        await until(client.watch(run.id), "node_usage")
        await worker.connect(own)
        await report(3)
        own.restart()
        await worker.connect(own)
        await report(3, 7)
        await worker.finish(given, usage={"input_tokens": 7, "cost": 0.7})
        usage = (await outcome(client, run.id)).usage
        assert (usage.input_tokens, usage.cost) == (7, pytest.approx(0.7))


async def test_a_cancel_is_repeated_on_a_new_stream_and_the_handlers_last_spending_counts(
    server, client, connect_worker, unique
):
    worker = await connect_worker(server, unique)
    run = await client.submit(graph(node("a", unique), open=True))
    given = await worker.assignment()
    await client.cancel(run.id, "a")
    assert await worker.cancel() == given.id

    await worker.connect(server)

    assert await worker.cancel() == given.id
    await worker.finish(given, usage={"input_tokens": 5})
    assert (await worker.acknowledgement()).refused
    assert (await until(client.watch(run.id), "node_usage")).usage.input_tokens == 5
    await client.cancel(run.id)


async def test_a_cancelled_handler_at_another_replica_holds_its_key_until_it_has_stopped(
    start_server, postgres_url, connect_worker
):
    owner, other = [start_server(store=postgres_url) for _ in range(2)]
    worker = await connect_worker(other, "far")
    keyed = [node(name, "far", concurrency={"key": "k", "limit": 1}) for name in "ab"]
    async with owner.client() as client:
        run = await client.submit(graph(*keyed))
        first = await worker.assignment()
        await client.cancel(run.id, first.id.node_id)
        assert await worker.cancel() == first.id
        await worker.send(updates=[pb.Update(id=first.id, usage={"input_tokens": 2})])
        await until(client.watch(run.id), "node_usage")
        assert "pending" in statuses(await client.get(run.id)).values()

        await worker.finish(first, usage={"input_tokens": 5})

        await worker.finish(await worker.assignment())
        assert (await outcome(client, run.id)).usage.input_tokens == 5


async def test_a_bad_update_fails_its_node_and_cancels_the_handler(
    server, client, connect_worker, unique
):
    worker = await connect_worker(server, unique)
    run = await client.submit(graph(node("a", unique)))
    given = await worker.assignment()
    await worker.send(updates=[pb.Update(id=given.id, progress={"fraction": 2})])
    assert await worker.cancel() == given.id
    assert "from 0 to 1" in (await client.get(run.id)).nodes["a"].error.message


async def test_a_cancelled_handler_keeps_its_place_until_it_has_returned(
    server, client, connect_worker, unique
):
    worker = await connect_worker(server, unique, capacity=1)
    run = await client.submit(graph(node("a", unique)))
    given = await worker.assignment()
    await client.cancel(run.id)
    assert await worker.cancel() == given.id
    later = await client.submit(graph(node("a", unique)))
    assert statuses(await client.get(later.id)) == {"a": "pending"}

    await worker.finish(given, "too late")
    assert (await worker.acknowledgement()).refused
    assert (await worker.assignment()).id.run_id == later.id
    assert (await client.get(run.id)).nodes["a"].output is None
    await client.cancel(later.id)


async def test_the_server_times_out_a_worker_that_does_not(server, client, connect_worker, unique):
    worker = await connect_worker(server, unique)
    run = await client.submit(graph(node("a", unique, timeout="1ms")))
    assert (await worker.assignment()).timeout_ms == 1
    await worker.cancel()
    assert (await client.get(run.id)).nodes["a"].error.reason == "TIMEOUT"


async def test_a_lost_workers_attempts_are_interrupted_and_its_late_results_refused(
    start_server, connect_worker
):
    own = start_server(*SHORT_LEASE)
    lost = await connect_worker(own, "far")
    async with own.client() as client:
        run = await client.submit(graph(node("once", "far"), node("safe", "far", idempotent=True)))
        stale = [await lost.assignment(), await lost.assignment()]
        lost.fall_silent()
        assert await lost.call.code() == grpc.StatusCode.UNAVAILABLE

        other = await connect_worker(own, "far")
        await other.finish(await other.assignment(), "fresh")
        before = await outcome(client, run.id)
        assert before.nodes["once"].error.reason == "INTERRUPTED"
        assert (before.nodes["safe"].output, before.nodes["safe"].attempts) == ("fresh", 2)
        assert [each.id for each in await client.workers()] == [other.id]

        await lost.connect(own)
        for assignment in stale:
            await lost.finish(assignment, "stale")
            assert (await lost.acknowledgement()).refused
        assert await client.get(run.id) == before


async def test_a_worker_keeps_its_work_across_a_crash_and_what_it_never_got_starts_afresh(
    start_server, connect_worker
):
    own = start_server()
    worker = await connect_worker(own, "far")
    async with own.client() as client:
        run = await client.submit(graph(node("kept", "far"), node("missed", "far")))
        kept, _ = await worker.assignment(), await worker.assignment()
        own.restart()
        await worker.connect(own, held=[kept.id])
        await worker.send(updates=[pb.Update(id=kept.id, output={"text": "still here"})])
        await worker.finish(kept, "kept")
        again = await worker.assignment()
        await worker.finish(again, "afresh")
        nodes = (await outcome(client, run.id)).nodes
        assert [(each.output, each.attempts) for each in nodes.values()] == [
            ("kept", 1),
            ("afresh", 2),
        ]
        assert (await until(client.watch(run.id), "node_output")).text == "still here"


async def test_a_result_from_another_worker_or_sent_twice_changes_nothing(
    server, client, connect_worker, unique
):
    worker, other = [await connect_worker(server, name) for name in (unique, f"{unique}2")]
    run = await client.submit(graph(node("a", unique)))
    given = await worker.assignment()
    for sender, output, refused in (other, "theirs", True), (worker, 1, False), (worker, 2, True):
        await sender.finish(given, output)
        assert (await sender.acknowledgement()).refused == refused
    assert (await client.get(run.id)).output == {"a": 1}


async def test_a_draining_worker_finishes_its_work_and_gets_no_more(
    server, client, connect_worker, unique
):
    worker = await connect_worker(server, unique)
    run = await client.submit(graph(node("a", unique), node("b", unique, depends_on="a")))
    given = await worker.assignment()
    (listed,) = [each for each in await client.workers() if each.id == worker.id]
    assert (listed.running, listed.connected, listed.types) == (1, True, [unique])
    await worker.send(draining=True)
    await worker.finish(given)
    assert await worker.call.code() == grpc.StatusCode.OK
    await until(client.watch(run.id), "node_queued", "b")
    assert worker.id not in [each.id for each in await client.workers()]
    await client.cancel(run.id)


async def test_secrets_reach_a_worker_and_are_masked_in_all_that_it_says(
    start_server, connect_worker
):
    own = start_server(env={"DAGWIRE_SECRET_KEY": "hunter2-hunter2"})
    worker = await connect_worker(own, "far")
    async with own.client() as client:
        run = await client.submit(graph(node("a", "far", {"key": "${{ secrets.KEY }}"})))
        given = await worker.assignment()
        assert json.loads(given.params_json) == {"key": "hunter2-hunter2"}
        for half in ("hunter2-", "hunter2"):
            await worker.send(updates=[pb.Update(id=given.id, output={"text": half})])
        await worker.finish(given, "hunter2-hunter2", failure={"message": "hunter2-hunter2"})
        assert "hunter2" not in repr(await events_of(client, run.id))


async def test_a_cached_result_gives_the_workers_place_back(server, client, connect_worker, unique):
    worker = await connect_worker(server, unique, capacity=1)
    echoing = asyncio.create_task(worker.echo_forever())
    for params, cached in ({"n": 1}, False), ({"n": 1}, True), ({"n": 2}, False):
        done = (await finish(client, graph(node("a", unique, params, cache={})))).nodes["a"]
        assert (done.output, "cached" in done.metadata) == (params, cached)
    echoing.cancel()


async def test_a_run_whose_plugin_has_gone_goes_on_once_a_worker_serves_the_type(
    start_server, connect_worker, tmp_path
):
    plugin = tmp_path / "moving.py"
    plugin.write_text("import dagwire\n@dagwire.node('moving')\ndef moving(ctx): pass")
    own = start_server("--plugin", plugin)
    async with own.client() as client:
        ask = node("ask", "human", {"prompt": "?"})
        run = await client.run(graph(ask, node("a", "moving", depends_on="ask")))
        own.flags = []
        own.restart()
        await client.approve(run.id, "ask")
        worker = await connect_worker(own, "moving")
        await worker.finish(await worker.assignment(), "moved")
        assert (await outcome(client, run.id)).output == {"a": "moved"}


async def test_an_attempt_ends_once_while_its_result_is_being_cached(
    server, client, connect_worker, unique
):
    worker = await connect_worker(server, unique, capacity=120)
    run = await client.submit(
        graph(node("a", unique, "${{ item }}", for_each=[*range(100)], cache={}))
    )
    given = [await worker.assignment() for _ in range(100)]
    results = [pb.Result(id=each.id, usage={"input_tokens": 1}) for each in given]
    await worker.send(
        updates=[pb.Update(id=given[0].id, progress={"fraction": 2})], results=results
    )
    await worker.connect(server)
    await worker.send(results=results)
    done = await outcome(client, run.id)
    assert (done.failed_node, done.usage.input_tokens) == ("a", 100)


async def test_a_hello_that_comes_late_is_refused(server, client, connect_worker, unique):
    worker = await connect_worker(server, unique)
    await worker.connect(server)
    run = await client.submit(graph(node("a", unique)))
    given = await worker.assignment()
    worker.connection = 0
    with pytest.raises(grpc.RpcError, match="a later connection"):
        await worker.connect(server, held=[])
    worker.connection = 2
    await worker.connect(server)
    await worker.finish(given)
    assert (await outcome(client, run.id)).nodes["a"].attempts == 1
