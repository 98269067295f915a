import pytest

import dagwire
from dagwire import NewNode, Usage
from dagwire.v1.graph_pb2 import Node, TaskGraph
from tests.graphs import events_of, finish, graph, node
from tests.sdk.graphs import OPEN, PLUGIN, asleep, one


async def test_nodes_are_added_in_any_form_and_come_back_in_order(client):
    run = await client.run(OPEN)
    assert run.status == "waiting"
    added = await client.extend(run.id, [node("z", "echo", {"n": 10**30}), node("a", "fail")])
    assert (added.status, list(added.nodes), added.node_count) == ("waiting", ["z", "a"], 2)
    assert (added.nodes["z"].output, added.nodes["a"].error.reason) == ({"n": 10**30}, "FAILED")

    forms = {
        "dict": graph(node("dict", depends_on="z")),
        "text": "nodes: [{id: text, type: noop}]",
        "message": TaskGraph(nodes=[Node(id="message", type="noop")]),
    }
    for name, form in forms.items():
        assert (await client.extend(run.id, form)).nodes[name].status == "completed"


async def test_closing_gives_the_run_and_refuses_more_nodes(client):
    run = await client.submit(OPEN)
    await client.extend(run.id, [node("a", "value", {"n": 1})])
    closed = await client.close_run(run.id)
    assert (closed.id, closed.status, closed.output) == (run.id, "completed", {"a": {"n": 1}})
    with pytest.raises(dagwire.ConflictError):
        await client.extend(run.id, [node("late")])

    added, closing = [e for e in await events_of(client, run.id) if e.kind == "graph_extended"]
    assert (added.nodes, added.closes, closing.closes) == ([NewNode("a", "value", "")], False, True)
    assert added.to_dict()["nodes"] == [{"id": "a", "type": "value", "label": ""}]
    assert "definition" not in added.to_dict()


async def test_without_waiting_it_gives_only_a_count_and_a_request_id_adds_once(client):
    run = await client.submit(OPEN)
    for _ in range(2):
        added = await client.extend(run.id, [asleep()], wait=False, request_id=run.id)
        assert (added.nodes, added.node_count) == ({}, 1)
    await client.cancel(run.id)


async def test_results_that_overflow_the_response_are_all_there(client):
    run = await client.submit(graph(node("earlier"), **OPEN))
    sizes = {f"n{at}": 250_000 for at in range(20)} | {"stored": 600_000}
    nodes = [node(name, "big", {"size": size}) for name, size in sizes.items()]
    added = await client.extend(run.id, [*nodes, node("fan", for_each=[1, 2])])
    assert list(added.nodes) == [*sizes, "fan"]
    assert {name: len(added.nodes[name].output) for name in sizes} == sizes
    await client.close_run(run.id)


async def test_bad_nodes_raise_their_faults(client):
    run = await client.submit(OPEN)
    with pytest.raises(dagwire.InvalidGraphError) as refusal:
        await client.extend(run.id, [node("a", depends_on="absent")])
    assert refusal.value.faults[0].reason == "UNKNOWN_DEPENDENCY"
    await client.close_run(run.id)


@pytest.mark.parametrize(
    ("dry_run", "output"), [(True, None), ({}, None), ({"a": [1]}, [1]), (False, "xx")]
)
async def test_a_dry_run_is_asked_for_by_true_or_by_any_mapping(client, dry_run, output):
    run = await client.run(one("big", params={"size": 2}), dry_run=dry_run)
    assert run.output == {"a": output}


async def test_usage_shows_on_nodes_runs_and_events_unless_it_is_zero(start_server):
    async with start_server("--plugin", PLUGIN).client() as client:
        run = await finish(client, graph(node("fan", "writer", for_each=[1, 2]), node("free")))
        spending = [event for event in await events_of(client, run.id) if event.usage]
    each = Usage(input_tokens=1000, output_tokens=20, cost=0.25)
    assert [event.usage for event in spending] == [each, each]
    assert spending[0].to_dict()["input_tokens"] == 1000
    assert (run.nodes["fan/0"].usage, run.nodes["fan"].usage) == (each, each + each)
    assert run.to_dict()["usage"] == {"input_tokens": 2000, "output_tokens": 40, "cost": 0.5}
    assert "usage" not in run.to_dict()["nodes"]["free"]


async def test_an_event_has_both_a_large_output_and_large_failures(client):
    reads = {"size": 1, "text": "${{ item.text }}"}
    items = [{"text": "x" * 300_000}, *[{"k" * 60 + str(n): 0 for n in range(8)}] * 1500]
    run = await client.run(graph(node("fan", "big", reads, for_each=items, allow_failure=True)))
    *_, completed = [each async for each in client.watch(run.id, kinds="node_completed")]
    assert completed.raw.node_completed.HasField("stored_failures")
    assert (len(completed.output[0]), len(completed.failures)) == (300_000, 1500)
