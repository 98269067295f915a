import asyncio

import grpc
import pytest

import dagwire
from dagwire.v1 import engine_pb2
from tests.graphs import edge, events_of, finish, graph, node, statuses
from tests.harness import PLUGIN, until


def ask(node_id="ask", timeout=0, depends_on=(), **params):
    asking = {"prompt": "Ship?", **params}
    return node(node_id, "human", asking, timeout=timeout, depends_on=depends_on)


def gated(*others, **params):
    return graph(ask(**params), node("ship", "echo", depends_on="ask"), *others)


async def inbox(client, run_id, **filters):
    return [approval async for approval in client.approvals(run_id, **filters)]


async def ended(client, run_id):
    await events_of(client, run_id)
    return await client.get(run_id)


async def test_an_approval_is_asked_listed_answered_and_recorded(client):
    schema = {"properties": {"tag": {"type": "string"}}, "required": ["tag"]}
    context = {"diff": "x" * 300_000}
    tagged = node("tagged", "value", "${{ nodes.ask.output.data.tag }}")
    run = await client.run(gated(tagged, context=context, schema=schema))
    assert run.status == "waiting"
    (request,) = await inbox(client, run.id)
    assert (request.prompt, request.context, request.schema) == ("Ship?", context, schema)

    for data in (None, {"tag": 1}):
        with pytest.raises(dagwire.InvalidRequestError, match="tag"):
            await client.approve(run.id, "ask", data=data)
    await client.approve(run.id, "ask", data={"tag": "v1"}, comment="fine", by="ada")
    run = await ended(client, run.id)
    assert run.output["tagged"] == "v1"
    assert (run.nodes["ask"].output["by"], run.nodes["ask"].output["comment"]) == ("ada", "fine")
    assert not await inbox(client, run.id)
    assert [event.kind for event in await events_of(client, run.id)][1:7] == [
        "node_started",
        "human_approval_request",
        "workflow_paused",
        "workflow_resumed",
        "human_approval_response",
        "node_completed",
    ]


@pytest.mark.parametrize("handled", [False, True])
async def test_a_rejection_never_takes_the_plain_edges(client, handled):
    other = node("other", "value", "${{ nodes.ask.output.comment }}")
    plan = gated(other) | {"edges": [edge("ask", "other", on="rejected")] * handled}
    plan["nodes"][0]["retry"] = 3
    run = await client.run(plan)
    await client.reject(run.id, "ask", comment="not today", by="ada")
    run = await ended(client, run.id)
    assert (run.nodes["ship"].status, run.nodes["ask"].attempts) == ("skipped", 1)
    assert run.nodes["ask"].error.message == 'rejected by "ada": not today'
    assert (run.status, run.nodes["other"].output) == (
        ("completed", "not today") if handled else ("failed", None)
    )


async def test_a_timeout_takes_no_plain_edge_and_no_late_answer(client):
    run = await ended(client, (await client.submit(gated(timeout="30ms"))).id)
    assert (run.error.reason, run.nodes["ship"].status) == ("TIMEOUT", "skipped")
    assert not await inbox(client, run.id)
    with pytest.raises(dagwire.ConflictError, match="failed"):
        await client.approve(run.id, "ask")


async def test_allow_failure_is_refused_on_a_question(client):
    (fault,) = (await client.validate(graph({**ask(), "allow_failure": True}))).faults
    assert (fault.reason, fault.field) == ("NOT_ALLOWED", "nodes[0].allow_failure")


@pytest.mark.parametrize(
    ("amount", "status"), [(100, "completed"), (101, "waiting"), ("9", "failed")]
)
async def test_auto_approve_passes_only_when_it_is_true_and_says_so(client, amount, status):
    plan = gated(auto_approve="${{ input.amount <= 100 }}")
    run = await finish(client, plan, input={"amount": amount})
    assert run.status == status
    assert (run.nodes["ask"].output or {}).get("automatic", False) == (status == "completed")


async def test_only_the_approvers_may_answer_and_each_sees_their_own(client):
    run = await client.run(graph(ask("a", approvers=["ada"]), ask("b", approvers=["bo"]), ask("c")))
    assert [each.node_id for each in await inbox(client, run.id, approver="ada")] == ["a", "c"]
    with pytest.raises(dagwire.PermissionDeniedError, match='"ada"'):
        await client.reject(run.id, "a", by="bo")
    await client.cancel(run.id)
    assert not await inbox(client, run.id)


async def test_parallel_approvals_each_move_their_branch_and_the_first_answer_wins(client):
    after = (node(f"after {name}", "echo", depends_on=name) for name in "ab")
    run = await client.run(graph(ask("a"), ask("b"), ask("held"), *after))
    await asyncio.gather(*(client.approve(run.id, name, by="ada") for name in "abab"))
    assert (await client.wait(run.id)).status == "waiting"
    before = await client.get(run.id)
    assert {before.nodes[f"after {name}"].status for name in "ab"} == {"completed"}

    await client.approve(run.id, "a", by="ada")
    for other in (client.reject(run.id, "a", by="ada"), client.approve(run.id, "a", by="bo")):
        with pytest.raises(dagwire.ConflictError, match='already approved by "ada"'):
            await other
    assert await client.get(run.id) == before


async def test_a_resent_answer_cannot_answer_a_later_request(client, raw):
    run = await client.run(gated())
    (first,) = await inbox(client, run.id)
    answer = {
        "run_id": run.id,
        "node_id": "ask",
        "decision": engine_pb2.DECISION_APPROVE,
        "responder": "ada",
    }
    await raw.RespondApproval(**answer, request_id=f"answer {run.id}")
    await ended(client, run.id)
    await client.retry(run.id, from_="ask")

    await raw.RespondApproval(**answer, request_id=f"answer {run.id}")
    for fields, code in [
        ({"approval_id": first.approval_id}, "FAILED_PRECONDITION"),
        ({}, "INVALID_ARGUMENT"),
        ({"request_id": "undecided", "decision": 0}, "INVALID_ARGUMENT"),
    ]:
        with pytest.raises(grpc.RpcError) as refused:
            await raw.RespondApproval(**answer | fields)
        assert refused.value.code().name == code
    assert (await client.get(run.id)).status == "waiting"


async def test_the_inbox_is_paged(client, raw):
    run = await client.run(graph(*(ask(f"n{at:03}", context="x" * 50_000) for at in range(250))))
    assert len((await raw.ListApprovals(run_id=run.id, page_size=3)).approvals) == 3
    assert [each.node_id for each in await inbox(client, run.id)] == [
        f"n{at:03}" for at in range(250)
    ]
    await client.cancel(run.id)


async def test_approvals_survive_a_crash_with_their_deadlines_and_hold_no_slot(start_server):
    server = start_server("--plugin", PLUGIN, "--limit", "running_nodes=1")
    async with server.client() as client:
        run = await client.run(
            graph(node("before", "echo"), ask(timeout="1d", depends_on="before"))
        )
        late = await client.run(gated(timeout=1000))
        assert (await client.run(graph(node("a", "echo")))).status == "completed"
        requests = await inbox(client, run.id)
        server.restart()
        assert await inbox(client, run.id) == requests
        assert requests[0].due
        assert await client.approve(run.id, "ask") == "completed"
        assert (await client.get(run.id)).nodes["before"].attempts == 1
        assert (await ended(client, late.id)).error.reason == "TIMEOUT"


async def test_a_pause_lets_running_nodes_finish_starts_nothing_and_survives_a_crash(start_server):
    server = start_server("--plugin", PLUGIN)
    plan = graph(
        node("running", "gate", {"name": "go"}),
        node("pure", depends_on="running"),
        node("work", "echo", depends_on="running"),
    )
    async with server.client() as client:
        run = await client.submit(plan)
        with pytest.raises(dagwire.ConflictError, match="running, not paused"):
            await client.resume(run.id)
        assert [await client.pause(run.id) for _ in "12"] == ["paused"] * 2
        await client.run(graph(node("open", "open", {"name": "go"})))
        await until(client.watch(run.id), "node_completed", "running")
        server.restart()
        assert await client.pause(run.id) == "paused"
        held = {"running": "completed", "pure": "pending", "work": "pending"}
        assert statuses(await client.get(run.id)) == held
        await client.resume(run.id)
        assert (await ended(client, run.id)).status == "completed"
        with pytest.raises(dagwire.ConflictError, match="completed"):
            await client.pause(run.id)


async def test_a_paused_run_takes_answers_and_a_cancel_still_cleans_up(client):
    run = await client.run(gated(node("clean", "echo", depends_on="ship", finally_=True)))
    await client.pause(run.id)
    assert await client.approve(run.id, "ask") == "paused"
    await client.cancel(run.id)
    after = {"ask": "completed", "ship": "cancelled", "clean": "completed"}
    assert statuses(await ended(client, run.id)) == after


async def test_a_node_that_only_reads_the_answer_does_not_run_after_a_rejection(client):
    pay = node("pay", "echo", "${{ nodes.ask.output.by }}")
    run = await client.run(graph(ask(), pay, node("no"), edges=[edge("ask", "no", on="rejected")]))
    await client.reject(run.id, "ask")
    assert statuses(await ended(client, run.id)) == {
        "ask": "failed",
        "pay": "skipped",
        "no": "completed",
    }


async def test_an_answer_that_holds_a_secret_is_still_the_same_answer(start_server):
    async with start_server(env={"DAGWIRE_SECRET_KEY": "s3cret-value"}).client() as client:
        run = await client.run(graph(ask()))
        for _ in "12":
            await client.approve(run.id, "ask", comment="s3cret-value", data=["s3cret-value"])
        assert (await client.get(run.id)).output["ask"]["data"] == ["***"]


async def test_an_approval_can_bar_whoever_submitted_or_forked_the_run(server, client, unique):
    names = [f"{unique}-a", f"{unique}-b"]
    secrets = [(await client.create_token(name, ["submit", "approve"])).secret for name in names]
    async with server.client(token=secrets[0]) as first, server.client(token=secrets[1]) as second:
        run = await first.run(graph(node("ask", "human", {"prompt": "?", "not_submitter": True})))
        fork = await second.fork(run.id)
        await second.wait(fork.id)
        for run_id, barred in (run.id, first), (fork.id, second), (fork.id, first):
            with pytest.raises(dagwire.PermissionDeniedError, match="another must answer"):
                await barred.approve(run_id, "ask", by="somebody else")
        assert await second.approve(run.id, "ask") == "completed"
        assert (await first.get(run.id)).output["ask"]["by"] == names[1]


async def test_an_approval_bars_the_author_of_an_extension_or_a_schedule(server, client, unique):
    question = graph(node("ask", "human", {"prompt": "?", "not_submitter": True}))
    token = await client.create_token(unique, ["submit", "approve"])
    extended = await client.run({"open": True})
    await client.save_template(unique, question)
    async with server.client(token=token.secret) as author:
        await author.extend(extended.id, question)
        await author.save_schedule(unique, unique, "* * * * * *")
        events = client.watch(labels={"dagwire.schedule": unique}, from_start=True)
        fired = await until(events, "human_approval_request")
        await author.delete_schedule(unique)
        await client.wait(extended.id)
        for run_id in extended.id, fired.run_id:
            assert [each.also_barred async for each in author.approvals(run_id)] == [[unique]]
            assert [each async for each in author.approvals(run_id, unique)] == []
            with pytest.raises(dagwire.PermissionDeniedError, match="another must answer"):
                await author.approve(run_id, "ask")
