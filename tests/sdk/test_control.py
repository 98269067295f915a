import asyncio
import getpass
import math
from uuid import uuid4

import pytest

import dagwire
from tests.graphs import events_of, graph, node
from tests.sdk.graphs import asleep, human, value

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
LARGE = {"text": "é☃" * 200_000}


async def test_a_request_and_its_answer_come_as_values_and_as_events(client):
    ask = human(timeout="1d", context=LARGE, schema=SCHEMA, approvers=["ada"])
    run = await client.run(graph(ask, name="refund"))
    (request,) = [each async for each in client.approvals(run.id)]
    assert (run.status, request.run_id, request.node_id) == ("waiting", run.id, "ask")
    assert (request.name, request.prompt, request.approvers) == ("refund", "ask?", ["ada"])
    assert (request.context == LARGE, request.schema) == (True, SCHEMA)
    assert request.asked_at < request.due

    answer = {"by": "ada", "comment": "fine", "data": {"n": 10**30}}
    assert await client.approve(run.id, "ask", **answer) == "completed"
    events = {event.kind: event for event in await events_of(client, run.id)}
    asked, answered = events["human_approval_request"], events["human_approval_response"]
    for field in ("approval_id", "prompt", "context", "schema", "approvers", "due"):
        assert getattr(asked, field) == getattr(request, field)
    assert (asked.to_dict()["context"] == LARGE, asked.to_dict()["approvers"]) == (True, ["ada"])
    assert (asked.output, asked.approved, events["workflow_paused"].requested) == (
        None,
        None,
        False,
    )
    assert (
        answered.to_dict().items()
        >= {
            "approval_id": request.approval_id,
            "approved": True,
            "responder": "ada",
            "comment": "fine",
            "data": {"n": 10**30},
            "automatic": False,
        }.items()
    )


async def test_an_answer_is_by_the_os_user_by_default(client):
    run = await client.run(graph(human()))
    assert await client.reject(run.id, "ask") == "failed"
    assert (await client.output(run.id, "ask"))["by"] == getpass.getuser()


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ({"by": "eve", "data": {"n": 1}}, dagwire.PermissionDeniedError),
        ({"by": "ada", "data": {"n": "one"}}, dagwire.InvalidRequestError),
        ({"by": "ada", "data": {"n": math.nan}}, dagwire.InvalidRequestError),
    ],
)
async def test_each_refusal_of_an_answer_has_its_own_error(client, answer, error):
    run = await client.run(graph(human(schema=SCHEMA, approvers=["ada"])))
    with pytest.raises(dagwire.DagwireError) as refusal:
        await client.approve(run.id, "ask", **answer)
    assert refusal.type is error


async def test_the_inbox_goes_through_every_page_for_one_approver(client):
    name = uuid4().hex
    theirs = [human(f"n{n:03}", approvers=[name]) for n in range(105)]
    run = await client.run(graph(*theirs, human(approvers=["another"])))
    inbox = [request.node_id async for request in client.approvals(run.id, name)]
    assert inbox == [each["id"] for each in theirs]
    with pytest.raises(dagwire.InvalidRequestError):
        await anext(client.approvals(""))


async def test_wait_returns_at_a_pause_and_at_the_end_but_not_at_an_earlier_pause(client):
    run = await client.submit(graph(asleep(allow_failure=True), output="done"))
    waiting = asyncio.create_task(client.wait(run.id))
    assert await client.pause(run.id, "lunch") == (await waiting).status == "paused"
    assert await client.resume(run.id) == "running"
    waiting = asyncio.create_task(client.wait(run.id))
    await client.cancel(run.id, "nap")
    assert await waiting == dagwire.Run(run.id, "completed", "done", None, None, 1)


async def test_a_watch_reads_past_the_ending_that_a_retry_follows(client):
    run = await client.run(graph(node("bad", "fail")))
    assert await client.retry(run.id, outputs={"bad": None}) == "completed"
    events = await events_of(client, run.id)
    kinds = [event.kind for event in events if not event.node_id]
    assert kinds[1:] == ["workflow_failed", "workflow_retried", "workflow_completed"]
    assert [event.supplied for event in events if event.kind == "node_completed"] == [True]


@pytest.mark.parametrize(("from_", "attempts"), [("one", [2, 1]), (["one", "two"], [2, 2])])
async def test_a_retry_is_from_one_node_or_several(client, from_, attempts):
    run = await client.run(graph(node("one", "echo"), node("two", "echo")))
    await client.retry(run.id, from_)
    await client.wait(run.id)
    assert [each.attempts for each in (await client.get(run.id)).nodes.values()] == attempts


async def test_a_fork_takes_params_input_and_a_request_id(client):
    run = await client.run(value({"n": "${{ input.n }}", "m": 1}), {"n": 1})
    changes = {"params": {"a": {"m": 2}}, "input": {"n": 3}, "request_id": uuid4().hex}
    fork = await client.fork(run.id, **changes)
    assert (await client.wait(fork.id)).output == {"n": 3, "m": 2}
    assert run.id != fork.id == (await client.fork(run.id, **changes)).id


@pytest.mark.parametrize("output", [{"n": 1}, LARGE], ids=["small", "large"])
async def test_the_graph_of_a_deleted_run_does_the_same_again(client, output):
    run = await client.run(value(output))
    assert (await client.get(run.id)).graph is None
    details = await client.get(run.id, nodes=False, graph=True)
    await client.delete(run.id)
    assert (details.nodes, (await client.run(details.graph)).output == output) == ({}, True)
    with pytest.raises(dagwire.NotFoundError):
        await client.wait(run.id)
