import asyncio

import pytest

import dagwire
from tests.graphs import chain, edge, events_of, finish, graph, node, statuses
from tests.harness import PLUGIN, until


def attempts(run):
    return {node_id: state.attempts for node_id, state in run.nodes.items()}


async def retried(client, run_id, **options):
    await client.retry(run_id, **options)
    await client.wait(run_id)
    return await client.get(run_id)


async def forked(client, run_id, **options):
    fork = await client.fork(run_id, **options)
    await client.wait(fork.id)
    return await client.get(fork.id)


def flaky(*others, **fields):
    return graph(
        node("first", "big", {"size": 300_000}),
        node("a", "fail", {"times": 1}, depends_on="first"),
        node("b", "value", "${{ length(nodes.first.output) }}", depends_on="a"),
        *others,
        **fields,
    )


async def test_a_retry_runs_the_failure_and_what_follows_and_keeps_the_rest(start_server):
    server = start_server("--plugin", PLUGIN)
    others = (
        node("beside", "echo"),
        node("excused", "fail", allow_failure=True),
        node("clean", "echo", depends_on="b", finally_=True),
    )
    async with server.client() as client:
        run = await client.run(flaky(*others))
        server.restart()
        run = await retried(client, run.id)
        assert (run.status, run.error, run.nodes["b"].output) == ("completed", None, 300_000)
        assert attempts(run) == {"first": 1, "a": 2, "b": 1, "beside": 1, "excused": 1, "clean": 2}
        kinds = [event.kind for event in await events_of(client, run.id) if not event.node_id]
        assert kinds[1:] == ["workflow_failed", "workflow_retried", "workflow_completed"]
        assert [listed.id async for listed in client.list(status="completed")] == [run.id]


async def test_a_retry_gives_a_stopped_run_its_nodes_and_its_deadline_back(client):
    held = node("held", "gate", {"name": "deadline"}, allow_failure=True)
    run = await client.run(graph(held, *chain(1000, after=["held"]), deadline=1000))
    assert run.error.reason == "TIMEOUT"
    await client.run(graph(node("open", "open", {"name": "deadline"})))
    assert set(statuses(await retried(client, run.id)).values()) == {"completed"}


async def test_from_runs_completed_work_again_under_a_new_key(client):
    run = await finish(client, graph(*chain(3, "context")))
    with pytest.raises(dagwire.ConflictError, match="completed"):
        await client.retry(run.id)
    with pytest.raises(dagwire.NotFoundError):
        await client.retry(run.id, from_="absent")
    again = await retried(client, run.id, from_="n1")
    assert attempts(again) == {"n0": 1, "n1": 2, "n2": 2}
    assert again.nodes["n1"].output["key"] != run.nodes["n1"].output["key"]
    assert again.nodes["n2"].output["inputs"]["n1"][0] == again.nodes["n1"].output


async def test_a_failed_node_keeps_its_key(client):
    run = await finish(client, graph(node("a", "fail", {"message": "${{ node.key }}"})))
    assert (await retried(client, run.id)).error == run.error


async def test_after_a_compensation_the_caller_must_say_where_to_go_on(client):
    plan = flaky(node("undo", "echo"), node("beside"), edges=[edge("a", "undo", on="failed")])
    before = await finish(client, plan)
    for attempt in (client.retry, client.fork):
        for from_ in (None, "beside"):
            with pytest.raises(dagwire.ConflictError, match='"undo" ran because "a" failed'):
                await attempt(before.id, from_=from_)
    with pytest.raises(dagwire.ConflictError, match="undo"):
        await client.retry(before.id, outputs={"a": 1})
    assert await client.get(before.id) == before
    run = await retried(client, before.id, from_="first")
    assert (run.status, run.nodes["first"].attempts) == ("completed", 2)
    assert run.nodes["undo"].status == "skipped"


async def test_an_operator_can_supply_a_failed_nodes_output(client):
    plan = graph(node("a", "fail"), node("b", "echo", "${{ nodes.a.output.n }}"), node("done"))
    run = await client.run(plan)
    for node_id, words in [("done", "completed"), ("b", "skipped")]:
        with pytest.raises(dagwire.ConflictError, match=words):
            await client.retry(run.id, outputs={node_id: 1})
    run = await retried(client, run.id, outputs={"a": {"n": 10**30}})
    assert (run.output["b"], run.nodes["a"].attempts) == (10**30, 1)


async def test_a_supplied_output_cannot_stand_in_for_a_person(client):
    run = await client.run(graph(node("ask", "human", {"prompt": "?"})))
    await client.reject(run.id, "ask")
    with pytest.raises(dagwire.ConflictError, match="person"):
        await client.retry(run.id, outputs={"ask": {"approved": True}})
    assert await client.retry(run.id) == "waiting"
    with pytest.raises(dagwire.ConflictError, match="waiting"):
        await client.retry(run.id)


async def test_a_retry_that_is_sent_many_times_is_one_retry(client, raw):
    run = await client.run(graph(node("a", "sleep", {"duration_ms": 0}), node("b", "fail")))
    for _ in "12":
        await asyncio.gather(*(raw.RetryRun(run_id=run.id, request_id=run.id) for _ in range(20)))
        await client.wait(run.id)
    assert attempts(await client.get(run.id)) == {"a": 1, "b": 2}


PIPELINE = graph(
    node("fetch", "echo", {"source": "${{ input.source }}", "key": "${{ node.key }}"}),
    node("draft", "echo", {"style": "${{ input.style }}", "n": 1}, depends_on="fetch"),
    node("check", "echo", depends_on="fetch", if_="input.style == 'long'"),
    node("send", "value", "${{ nodes.draft.output }}"),
    input={"source": "web", "style": "short"},
)


@pytest.mark.parametrize(
    ("changes", "ran", "sent"),
    [
        ({}, set(), {"style": "short", "n": 1}),
        ({"from_": "send"}, {"send"}, {"style": "short", "n": 1}),
        ({"params": {"draft": {"n": True}}}, {"draft", "send"}, {"style": "short", "n": True}),
        ({"input": {"style": "long"}}, {"draft", "check", "send"}, {"style": "long", "n": 1}),
        ({"input": {"source": "db"}, "from_": "send"}, {"fetch", "draft", "send"}, None),
    ],
)
async def test_a_fork_runs_only_what_its_changes_affect(client, changes, ran, sent):
    original = await finish(client, PIPELINE)
    fork = await forked(client, original.id, **changes)
    assert {name for name, count in attempts(fork).items() if count} == ran
    assert sent in (None, fork.output["send"])
    assert fork.labels["dagwire.forked_from"] == original.id
    assert await client.get(original.id) == original


async def test_a_fork_is_checked_like_any_graph_and_outlives_its_original(client):
    run = await client.run(flaky())
    with pytest.raises(dagwire.InvalidGraphError, match="unknown task"):
        await client.fork(run.id, params={"a": {"times": "${{ nodes.gone.output }}"}})
    change = {"params": {"a": {"times": 0}}, "request_id": f"fork {run.id}"}
    fork = await forked(client, run.id, **change)
    await client.delete(run.id)
    assert (await client.fork(run.id, **change)).id == fork.id
    assert await client.get(fork.id) == fork
    assert (fork.status, len(fork.nodes["first"].output)) == ("completed", 300_000)


async def test_an_approval_does_not_carry_over_to_changed_work(client):
    ship = node("ship", "echo", {"to": "staging"}, depends_on="ask")
    run = await client.run(graph(node("ask", "human", {"prompt": "?"}), ship))
    await client.approve(run.id, "ask")
    await client.wait(run.id)
    assert (await forked(client, run.id, from_="ship")).status == "waiting"
    assert (await forked(client, run.id)).status == "completed"
    assert (await forked(client, run.id, params={"ship": {"to": "live"}})).status == "waiting"


@pytest.mark.parametrize("padding", [1, 300_000])
async def test_a_runs_graph_can_be_saved_and_submitted_again(client, padding):
    extras = {"label": "L", "annotations": {"x": [1]}, "retry": {"count": 1, "delay": "1s"}}
    plan = PIPELINE | {"name": "n", "labels": {"k": "v"}, "deadline": "1h", "fail_fast": True}
    plan["nodes"] = [*plan["nodes"], node("more", params={"$literal": "${{" * padding}, **extras)]
    first = await client.get((await client.run(plan, input={"style": "long"})).id, graph=True)
    assert first.graph == plan | {"input": {"source": "web", "style": "long"}}
    second = await client.get((await client.run(first.graph)).id, graph=True)
    assert (second.graph, second.output) == (first.graph, first.output)


async def test_an_approval_does_not_carry_over_to_a_changed_value_or_a_second_go(client):
    plan = graph(
        node("amount", "value", "${{ input.amount }}"),
        node("ask", "human", {"prompt": "?"}),
        node("pay", "gate", {"amount": "${{ nodes.amount.output }}"}, depends_on="ask"),
    )
    run = await client.run(plan, input={"amount": 5})
    await client.approve(run.id, "ask")
    await until(client.watch(run.id), "node_started", "pay")
    with pytest.raises(dagwire.ConflictError, match='"pay" is still running'):
        await client.fork(run.id)
    assert (await forked(client, run.id, from_="pay")).status == "waiting"
    await client.cancel(run.id)
    assert (await forked(client, run.id, input={"amount": 5000})).status == "waiting"


async def test_a_failed_node_gets_a_new_key_if_what_it_follows_is_redone(client):
    plan = graph(node("a"), node("b", "fail", {"message": "${{ node.key }}"}, depends_on="a"))
    run = await finish(client, plan)
    assert (await retried(client, run.id, from_="a")).error != run.error


async def test_a_fork_asks_again_for_what_it_changes_and_keeps_what_was_paid(client):
    ask = node("ask", "human", {"prompt": "Pay?"})
    pay = node("pay", "echo", {}, depends_on="ask", idempotent=False)
    run = await client.run(graph(ask, pay, node("mail", "echo", {"to": "ada"}, depends_on="pay")))
    await client.approve(run.id, "ask")
    await client.wait(run.id)
    with pytest.raises(dagwire.InvalidRequestError, match="asks for an approval"):
        await client.fork(run.id, params={"ask": {"auto_approve": True}})
    fork = await client.fork(run.id, params={"mail": {"to": "eve"}})
    await client.wait(fork.id)
    [request] = [each async for each in client.approvals(fork.id)]
    assert request.prompt.endswith("Forking changed the params of: mail")
    await client.approve(fork.id, "ask")
    await client.wait(fork.id)
    nodes = (await client.get(fork.id)).nodes
    assert (nodes["pay"].attempts, nodes["mail"].attempts) == (0, 1)
