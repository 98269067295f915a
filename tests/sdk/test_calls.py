import json
import math
import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

import pytest

import dagwire
from dagwire.v1.graph_pb2 import Node, TaskGraph
from tests.graphs import node
from tests.sdk.graphs import asleep, one, value

TEXT = "nodes: [{id: a, type: value, params: {word: naïve ☃}}]\noutput: ${{ nodes.a.output }}"
LARGE = {"text": "é☃" * 1_000_000}


async def test_run_gives_the_output_exactly(client):
    output = {"big": 10**30, "nul": "\0", "none": None, "half": 0.5}
    run = await client.run(value("${{ input }}"), input=output)
    assert (run.status, run.output, run.error, run.node_count) == ("completed", output, None, 1)


async def test_a_failed_run_is_returned_and_its_nodes_say_why(client):
    graph = one("shell", params={"command": "sh", "args": ["-c", "echo left; exit 3"]}, retry=1)
    graph["nodes"].append({"id": "b", "type": "noop", "depends_on": "a"})
    run = await client.run(graph)
    assert (run.status, run.failed_node, run.error.reason) == ("failed", "a", "FAILED")

    a, b = (await client.get(run.id)).nodes.values()
    assert (a.status, a.attempts, a.output["stdout"]) == ("failed", 2, "left\n")
    assert a.started_at <= a.ended_at
    assert (b.status, b.attempts, b.error, b.started_at) == ("skipped", 0, None, None)
    assert '"a"' in b.skip_reason


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
async def test_a_file_is_read_in_any_unicode_encoding(client, tmp_path, encoding):
    (tmp_path / "graph").write_text(TEXT, encoding=encoding)
    assert (await client.run(tmp_path / "graph")).output == {"word": "naïve ☃"}


async def test_a_graph_may_be_text_or_a_message(client):
    message = TaskGraph(nodes=[Node(id="a", type="value", params_json='{"n": 1}')])
    assert (await client.run(message)).output == {"a": {"n": 1}}
    assert (await client.run("\ufeff" + TEXT)).output == {"word": "naïve ☃"}


async def test_a_dict_may_hold_dataclasses_and_paths(client):
    @dataclass
    class Job:
        file: Path
        note: None = None

    assert (await client.run(value(Job(Path("a/b"))))).output == {"file": "a/b", "note": None}


@pytest.mark.parametrize(
    ("graph", "input", "reason", "words"),
    [
        (value({"x": [math.nan]}), None, "INVALID_DOCUMENT", "NaN"),
        (value({}), {"x": -math.inf}, "INVALID_INPUT", "infinity"),
        (value({"x": object()}), None, "INVALID_DOCUMENT", "object is not JSON"),
        ("name: caf\xe9".encode("latin-1"), None, "INVALID_DOCUMENT", "not valid text"),
        ("name: \ud800", None, "INVALID_DOCUMENT", "not valid text"),
    ],
)
async def test_what_json_cannot_carry_is_a_fault(client, graph, input, reason, words):
    with pytest.raises(dagwire.InvalidGraphError, match=words) as refusal:
        await client.run(graph, input)
    assert refusal.value.reason == reason
    assert (await client.validate(graph, input)).faults == refusal.value.faults


@pytest.mark.parametrize("count", [2, 500])
async def test_a_bad_graph_raises_all_of_its_faults(client, count):
    graph = {"nodes": [{"id": f"n{n}", "type": "noop", "depends_on": "x"} for n in range(count)]}
    with pytest.raises(dagwire.InvalidGraphError) as refusal:
        await client.submit(graph)
    error = refusal.value
    assert str(error) == 'task "n0" depends on unknown task "x"'
    assert (error.reason, len(error.faults)) == ("UNKNOWN_DEPENDENCY", count)
    assert error.faults == (await client.validate(graph)).faults
    assert pickle.loads(pickle.dumps(error)).faults == error.faults


async def test_a_request_id_names_one_run(client):
    request_id = uuid4().hex
    first = await client.submit(value({"n": 1}), request_id=request_id)
    assert (await client.run(value({"n": 1}), request_id=request_id)).id == first.id
    assert (await client.run(value({"n": 1}))).id != first.id
    with pytest.raises(dagwire.ConflictError) as refusal:
        await client.run(value({"n": 2}), request_id=request_id)
    assert refusal.value.reason == "REQUEST_ID_REUSED"


async def test_large_values_are_fetched_wherever_they_appear(client):
    run = await client.run(value(LARGE))
    details = await client.get(run.id)
    events = [e async for e in client.watch(run.id) if e.kind.endswith("_completed")]
    outputs = [
        run.output,
        details.output,
        details.nodes["a"].output,
        await client.output(run.id),
        await client.output(run.id, "a"),
        *(event.output for event in events),
        events[0].to_dict()["output"],
    ]
    assert [output == LARGE for output in outputs] == [True] * 8


async def test_pages_of_nodes_and_layers_are_joined(client):
    ids = [f"{'long' * 30}{n}" for n in range(10_000)]
    graph = {"nodes": [node(each, depends_on=ids[at - 1 : at]) for at, each in enumerate(ids)]}
    validation = await client.validate(graph)
    assert [member.id for (member,) in validation.layers] == ids
    assert list((await client.get((await client.run(graph)).id)).nodes) == ids


async def test_list_goes_through_every_page_newest_first(client):
    labels = {"batch": uuid4().hex}
    ids = [(await client.run(value({}, labels=labels))).id for _ in range(105)]
    assert [run.id async for run in client.list(labels=labels)] == ids[::-1]
    assert [run async for run in client.list(labels=labels, status="failed")] == []
    with pytest.raises(dagwire.InvalidRequestError, match="available: running, completed"):
        await anext(client.list(status="done"))


async def test_cancel_lets_finally_nodes_run_unless_it_is_forced(client):
    tidy = asleep("tidy", depends_on="nap", **{"finally": True})
    run = await client.submit({"nodes": [asleep(), tidy]})
    assert await client.cancel(run.id, reason="enough") == "running"
    assert await client.cancel(run.id, force=True) == "cancelled"
    assert "enough" in (await client.get(run.id)).error.message


async def test_one_node_can_be_cancelled(client):
    run = await client.submit({"nodes": [asleep(allow_failure=True)]})
    assert await client.cancel(run.id, "nap") == "completed"
    with pytest.raises(dagwire.ConflictError):
        await client.cancel(run.id)
    with pytest.raises(dagwire.NotFoundError):
        await client.get("no-such-run")


async def test_types_come_with_their_schemas(client):
    types = {each.name: each for each in await client.types()}
    assert types["noop"].pure
    assert "command" in types["shell"].params_schema["properties"]


def test_a_plugin_imports_the_sdk_without_grpc():
    code = "import dagwire, json, sys; print(json.dumps(list(sys.modules)))"
    modules = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert [name for name in modules if name.startswith(("grpc", "google.protobuf"))] == []


async def test_a_file_in_a_legacy_encoding_is_refused_with_the_place(client):
    (fault,) = (await client.validate("nodes: []\nname: café!".encode("cp1252"))).faults
    assert "line 2, column 10" in fault.message


def test_a_url_is_not_an_address():
    with pytest.raises(dagwire.InvalidRequestError, match="HOST:PORT"):
        dagwire.AsyncClient("http://127.0.0.1:1")
