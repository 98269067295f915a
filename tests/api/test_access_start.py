"""The role `start`."""

import pytest

import dagwire
from tests.api.http.clients import HTTP, Http
from tests.api.tokens import unique
from tests.graphs import graph, node
from tests.harness import until

REFUND = graph(node("ask", "human", {"prompt": "?"}), node("pay", "value", 1, depends_on="ask"))


@pytest.fixture
async def template(client):
    await client.save_template(name := unique("refund"), graph(node("pay", "value", 1)))
    await client.save_template(name, REFUND)
    return name


@pytest.fixture
async def starter(server, client):
    token = await client.create_token(unique("agent"), "start")
    async with server.client(token=token.secret) as own:
        yield own


async def test_it_starts_a_template_and_follows_and_cancels_its_run(client, starter, template):
    run, other = [await starter.run(template=name) for name in (template, f"{template}@2")]
    assert [each.node_id async for each in starter.approvals(run.id)] == ["ask"]
    await client.approve(run.id, "ask")
    await until(starter.watch(run.id), "workflow_completed")
    assert (await starter.get(run.id)).output == {"pay": await starter.output(run.id, "pay")}
    assert await starter.cancel(other.id) == "cancelled"


async def test_it_has_no_way_round_the_question(starter, template):
    run = await starter.run(template=template)
    for attempt in (
        lambda: starter.submit(REFUND),
        lambda: starter.submit(template=f"{template}@1"),
        lambda: starter.submit(template=template, dry_run=True),
        lambda: starter.approve(run.id, "ask"),
        lambda: starter.cancel(run.id, "ask"),
        lambda: starter.retry(run.id),
        lambda: starter.fork(run.id),
        lambda: starter.save_template(template, REFUND),
        lambda: anext(starter.list()),
        lambda: anext(starter.approvals()),
        lambda: anext(starter.watch()),
    ):
        with pytest.raises(dagwire.PermissionDeniedError):
            await attempt()


async def test_no_other_run_exists_for_it(server, client, starter, template):
    own, name = await starter.run(template=template), (await starter.whoami()).name
    lookalike = await client.run(REFUND | {"labels": (await client.get(own.id)).labels})

    async def check_hidden(caller, run_id):
        for attempt in (
            caller.get,
            caller.output,
            caller.cancel,
            lambda run_id: anext(caller.watch(run_id)),
            lambda run_id: anext(caller.approvals(run_id)),
        ):
            with pytest.raises(dagwire.NotFoundError):
                await attempt(run_id)

    for run_id in lookalike.id, (await client.fork(own.id)).id:
        await check_hidden(starter, run_id)
    await client.delete_token(name)
    async with server.client(token=(await client.create_token(name, "start")).secret) as namesake:
        await check_hidden(namesake, own.id)


async def test_its_request_ids_are_its_own(client, starter, template):
    theirs = await client.submit(template=template, request_id=template)
    first, again = [await starter.submit(template=template, request_id=template) for _ in "12"]
    assert theirs.id != first.id == again.id


async def test_http_holds_it_to_the_same_bounds(start_server):
    admin = Http(start_server(*HTTP))
    await admin.call("SaveTemplate", name="t", document="nodes: [{id: a, type: noop}]")
    starter = await admin.with_role("START")
    run_id = (await starter.call("SubmitGraph", template={"name": "t"})).json["runId"]
    assert (await starter.call("GetRun", runId=run_id)).status == 200
    assert (await (await admin.with_role("START")).call("GetRun", runId=run_id)).status == 404
    for path in ("/tasks", "/tasks/a", "/metrics", "/metrics?format=prometheus"):
        assert (await starter.get(path)).status == 403
    tasks = {"tasks": [{"id": "a", "type": "noop"}]}
    assert (await starter.request("POST", "/tasks", json=tasks)).status == 403
