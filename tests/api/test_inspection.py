"""The log describes the run: its edges, its statuses and waits, and what each node got."""

import json
from itertools import pairwise

import pytest

from dagwire.v1 import events_pb2 as pb
from tests.graphs import chain, edge, graph, node
from tests.harness import PLUGIN, ServerProcess

TOKEN = "q7Zk2vX9pLw4Rt8NbC1y"
SECRETS = {"DAGWIRE_SECRET_TOKEN": TOKEN, "DAGWIRE_SECRET_DB": '{"user": "me"}'}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    own = ServerProcess(tmp_path_factory.mktemp("server"), "--plugin", PLUGIN, env=SECRETS)
    yield own
    own.finish()


async def edges_of(raw, run_id):
    found, token = [], ""
    while True:
        page = await raw.GetRun(run_id=run_id, include_edges=True, page_token=token)
        found += page.edges
        if not (token := page.next_page_token):
            return {
                (each.source, each.target): (
                    pb.EdgeKind.Name(each.kind).removeprefix("EDGE_KIND_").lower(),
                    pb.EdgeState.Name(each.state).removeprefix("EDGE_STATE_").lower(),
                )
                for each in found
            }


async def test_every_edge_is_given_with_whether_it_was_taken(client, raw):
    body = graph(node("x"), node("y", "value", ["${{ nodes.x.status }}"]))
    plan = graph(
        node("a", "value", {"n": 1}),
        node("yes"),
        node("no"),
        node("either", join="any", depends_on=["yes", "no"]),
        node("reads", "value", ["${{ nodes.no.output }}"]),
        node("rescue"),
        node("loop", until="iteration == 1"),
        node("sub", "graph", {"graph": "${{ input.body }}"}),
        node("ask", "human", {"prompt": "?"}),
        node("later", depends_on="ask"),
        edges=[
            edge("a", "yes", "$.n == 1"),
            edge("a", "no", "$.n == 2"),
            edge("a", "rescue", on="failed"),
        ],
    )
    run = await client.run(plan, input={"body": body})
    assert await edges_of(raw, run.id) == {
        ("a", "yes"): ("declared", "taken"),
        ("a", "no"): ("declared", "not_taken"),
        ("a", "rescue"): ("declared", "not_taken"),
        ("yes", "either"): ("declared", "taken"),
        ("no", "either"): ("declared", "not_taken"),
        ("no", "reads"): ("implied", "not_taken"),
        ("loop/0", "loop/1"): ("sequence", "taken"),
        ("sub/x", "sub/y"): ("implied", "taken"),
        ("ask", "later"): ("declared", "unspecified"),
    }
    ask = (await raw.GetNode(run_id=run.id, node_id="ask")).node
    assert (ask.status, ask.wait.kind) == (pb.NODE_STATUS_WAITING, pb.WAIT_KIND_PERSON)


async def test_a_retry_drops_the_edges_of_dropped_children_and_a_fork_has_them_decided(client, raw):
    run = await client.run(graph(node("a"), node("loop", until="iteration == 1", depends_on="a")))
    before = await edges_of(raw, run.id)
    await client.retry(run.id, from_="loop")
    await client.wait(run.id)
    assert await edges_of(raw, run.id) == before
    fork = await client.wait((await client.fork(run.id)).id)
    assert await edges_of(raw, fork.id) == {("a", "loop"): ("declared", "taken")}


async def test_very_many_edges_come_in_pages(client, raw):
    nodes = [each | {"id": each["id"].ljust(150, "x")} for each in chain(4000)]
    for before, after in pairwise(nodes):
        after["depends_on"] = before["id"]
    run = await client.run(graph(*nodes))
    assert [*(await edges_of(raw, run.id)).values()] == [("declared", "taken")] * 3999


async def test_a_failed_item_gives_its_params_its_item_and_each_attempt(client, raw):
    params = {
        "message": "no ${{ item.name }}",
        "error": {"output": "${{ index }}"},
        "times": "${{ item.times }}",
    }
    items = [{"name": "a", "times": 0}, {"name": "b", "times": 9}]
    run = await client.run(
        graph(node("fan", "fail", params, for_each=items, retry={"count": 1, "delay": 0}))
    )
    failed = await raw.GetNode(run_id=run.id, node_id="fan/1")
    assert json.loads(failed.params_json) == {"message": "no b", "error": {"output": 1}, "times": 9}
    assert (json.loads(failed.item_json), failed.node.parent_id) == (items[1], "fan")
    assert [(a.number, a.status, a.error.message, a.output_json) for a in failed.attempts] == [
        (number, pb.NODE_STATUS_FAILED, "no b", "1") for number in (1, 2)
    ]
    assert '"fan/0"' in (await raw.GetNode(run_id=run.id, node_id="fan")).params_problem


async def test_params_of_a_completed_parents_child_are_derived_again(client, raw):
    body = graph(node("x", "echo", ["${{ input.n }}", "${{ previous }}"], until="iteration == 1"))
    run = await client.run(
        graph(node("sub", "graph", {"graph": body, "input": {"n": "${{ item }}"}}, for_each=[5]))
    )
    found = await raw.GetNode(run_id=run.id, node_id="sub/0/x/1")
    assert (json.loads(found.params_json), found.item_json) == ([5, [5, None]], "5")


async def test_params_show_nothing_of_a_secret(client, raw):
    params = {
        "header": "Bearer ${{ secrets.TOKEN }}",
        "part": "${{ from_json(secrets.DB).user }}",
        "passed_on": "${{ nodes.a.output[0] }}",
    }
    run = await client.run(
        graph(node("a", "echo", ["${{ secrets.TOKEN }}"]), node("b", "noop", params))
    )
    found = await raw.GetNode(run_id=run.id, node_id="b")
    assert json.loads(found.params_json) == {
        "header": "Bearer ***",
        "part": "***",
        "passed_on": "***",
    }


async def test_large_params_are_streamed_and_absent_ones_are_explained(client, raw):
    plan = graph(
        node("big", "noop", ["x" * 300_000]),
        node("skipped", if_="false"),
        node("bad", "value", "${{ nodes.big.output.x }}"),
    )
    run = await client.run(plan)
    value_id = (await raw.GetNode(run_id=run.id, node_id="big")).stored_params.value_id
    chunks = [each.chunk async for each in raw.ReadOutput(run_id=run.id, value_id=value_id)]
    assert json.loads(b"".join(chunks)) == ["x" * 300_000]
    assert "skipped" in (await raw.GetNode(run_id=run.id, node_id="skipped")).params_problem
    assert "is missing" in (await raw.GetNode(run_id=run.id, node_id="bad")).params_problem


async def test_every_missing_output_is_an_edge_that_was_not_taken(client, raw):
    reader = node("c", "value", ["${{ nodes.a.output }}", "${{ nodes.b.output }}"])
    run = await client.run(graph(node("a", if_="false"), node("b", if_="false"), reader))
    assert [*(await edges_of(raw, run.id)).values()] == [("implied", "not_taken")] * 2


async def test_a_node_shows_params_only_if_it_got_them_or_was_refused_for_them(client):
    run = await client.run(
        graph(
            node("a", "value", "x"),
            node("condition", "echo", {"v": 1}, if_="nodes.a.output.y", allow_failure=True),
            node("refused", "sleep", {"duration_ms": "${{ nodes.a.output }}"}, allow_failure=True),
            node("failed", "fail", {"times": 9}, allow_failure=True),
        )
    )
    assert "before its params" in (await client.node(run.id, "condition")).params_problem
    assert await client.params(run.id, "refused") == {"duration_ms": "x"}
    assert await client.params(run.id, "failed") == {"times": 9}
    fork = await client.wait((await client.fork(run.id)).id)
    assert "did not run here" in (await client.node(fork.id, "failed")).params_problem
