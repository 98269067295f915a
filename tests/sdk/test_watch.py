from datetime import UTC, datetime, timedelta
from uuid import uuid4

import pytest

import dagwire
from tests import harness
from tests.graphs import node
from tests.sdk.graphs import PLUGIN, value


async def test_an_event_gives_its_payload_as_properties_and_as_json(start_server):
    unlucky = {"message": "no luck", "error": {"reason": "UNLUCKY", "output": {"left": 1}}}
    graph = {
        "name": "mixed",
        "nodes": [
            node("a", "report", {"chunks": ["hi"]}),
            node("b", "fail", unlucky, depends_on="a", retry={"count": 1, "delay": "1ms"}),
            node("c", depends_on="b"),
        ],
    }
    async with start_server("--plugin", PLUGIN, "--plugin", harness.PLUGIN).client() as client:
        run = await client.submit(graph)
        events = {event.kind: event async for event in client.watch(run.id)}

    progress, chunk, done = (events[f"node_{kind}"] for kind in ("progress", "output", "completed"))
    assert (progress.fraction, progress.message, progress.output) == (0.5, "halfway", None)
    assert (chunk.channel, chunk.text, chunk.fraction, chunk.error) == ("output", "hi", None, None)
    assert (done.output, done.metadata, done.text) == ("reported", {"tokens": 7}, None)
    assert abs(datetime.now(UTC) - done.time) < timedelta(minutes=1)
    assert events["node_retrying"].due >= events["node_retrying"].time
    assert events["node_skipped"].failed_node == events["workflow_failed"].failed_node == "b"
    assert events["workflow_started"].to_dict()["name"] == "mixed"

    failed = events["node_failed"]
    form = failed.to_dict()
    assert datetime.fromisoformat(form.pop("time")) == failed.time
    assert form.pop("traceback").endswith("no luck\n")
    assert form == {
        "run_id": run.id,
        "sequence": failed.sequence,
        "kind": "node_failed",
        "node_id": "b",
        "attempt": 2,
        "error": {"reason": "UNLUCKY", "message": "no luck", "kind": "failed"},
        "status": "failed",
        "masked": False,
        "output": {"left": 1},
        "metadata": None,
    }


async def test_a_watch_starts_after_a_sequence_and_filters_by_kind(client):
    run = await client.run(value({}))
    last = (await client.get(run.id)).last_sequence
    assert [e.sequence async for e in client.watch(run.id, after=1)] == [*range(2, last + 1)]
    assert [e.node_id async for e in client.watch(run.id, kinds=["node_completed"])] == ["a"]
    assert [e async for e in client.watch(run.id, after=last)] == []


async def test_a_resume_token_carries_a_watch_of_all_runs_on(client):
    name = uuid4().hex
    batches = client.watch_batches(name=name)
    events, token = await anext(batches)
    await batches.aclose()
    await client.run(value({}, name="another"))
    run = await client.run(value({}, name=name))

    first = await anext(client.watch(name=name, resume_token=token))
    assert (events, first.run_id, first.sequence) == ([], run.id, 1)


async def test_an_empty_run_id_does_not_watch_all_runs(client):
    with pytest.raises(dagwire.InvalidRequestError):
        await anext(client.watch(""))
