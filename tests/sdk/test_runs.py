import json

import pytest

import dagwire
from tests.graphs import edge, events_of, graph, node
from tests.sdk.graphs import human

LARGE = "x" * 270_000


async def test_params_are_those_that_the_node_got_or_a_conflict_says_why_not(client):
    nodes = node("a", "fail", {"text": "${{ input.text }}"}), node("b", depends_on="a")
    run = await client.run(graph(*nodes), {"text": LARGE})

    assert await client.params(run.id, "a") == {"text": LARGE}
    with pytest.raises(dagwire.ConflictError) as refusal:
        await client.params(run.id, "b")
    assert refusal.value.message == (await client.node(run.id, "b")).params_problem
    with pytest.raises(dagwire.NotFoundError):
        await client.params(run.id, "c")


async def test_a_child_has_its_parent_its_item_and_each_attempt(client):
    run = await client.run(graph(node("a", "fail", {"times": 1}, for_each=[None], retry=1)))

    child = await client.node(run.id, "a/0")

    assert (child.node.parent_id, child.item, child.has_item) == ("a", None, True)
    assert not (await client.node(run.id, "a")).has_item
    first, second = child.attempts
    assert (first.number, first.status, first.error.message) == (1, "failed", "told to fail")
    assert (second.status, second.output) == ("completed", {"attempt": 2})
    assert json.loads(json.dumps(child.to_dict()))["attempts"][1]["output"] == {"attempt": 2}


async def test_the_run_and_its_events_give_the_same_edges(client):
    nodes = node("a", "value", {"n": 1}), node("b", "value", "${{ nodes.a.output }}"), node("c")
    run = await client.run(graph(*nodes, edges=[edge("a", "c", "$.n > 1")]))

    edges = (await client.get(run.id, nodes=False, edges=True)).edges
    events = await events_of(client, run.id)

    assert set(edges) == {
        dagwire.Edge("a", "b", "implied", "completed", None, "taken"),
        dagwire.Edge("a", "c", "declared", "completed", "$.n > 1", "not_taken"),
    }
    assert set(events[0].edges) == {
        dagwire.Edge("a", "b", "implied", "completed", None),
        dagwire.Edge("a", "c", "declared", "completed", "$.n > 1"),
    }
    states = {event.node_id: event.edge_states for event in events if event.edge_states}
    assert states == {"b": ["taken"], "c": ["not_taken"]}
    assert (await client.get(run.id)).edges is None


async def test_a_waiting_node_and_its_event_say_what_it_waits_for(client):
    run = await client.run(graph(human(timeout="1h")))
    wait = (await client.get(run.id)).nodes["ask"].wait
    await client.approve(run.id, "ask", approval_id=wait.key)

    events = {event.kind: event for event in await events_of(client, run.id)}

    asked = events["human_approval_request"]
    assert asked.wait == wait == dagwire.Wait("person", asked.approval_id, asked.due)
    assert (asked.status, events["workflow_completed"].status) == ("waiting", "completed")
    assert json.loads(json.dumps(asked.to_dict()))["wait"]["kind"] == "person"
