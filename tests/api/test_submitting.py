import asyncio
import json

import grpc
import pytest
from google.rpc import error_details_pb2, status_pb2

from dagwire.v1 import engine_pb2, graph_pb2
from tests.graphs import chain, graph, node
from tests.harness import PLUGIN


async def refusal(call):
    """The error, and its details by type."""
    with pytest.raises(grpc.RpcError) as refused:
        await call
    status = status_pb2.Status.FromString(
        refused.value.trailing_metadata()["grpc-status-details-bin"]
    )
    details = {}
    for packed in status.details:
        name = packed.TypeName().rpartition(".")[2]
        details[name] = getattr(error_details_pb2, name).FromString(packed.value)
    return refused.value, details


async def test_a_message_runs_in_one_round_trip(raw):
    nodes = [graph_pb2.Node(id="a", type="echo", params_json='{"n": 12345678901234567890123}')]
    response = await raw.SubmitGraph(graph=graph_pb2.TaskGraph(nodes=nodes), wait=True)
    assert (response.status, response.node_ids) == (engine_pb2.RUN_STATUS_COMPLETED, ["a"])
    assert response.output_json == '{"a":{"n":12345678901234567890123}}'


@pytest.mark.parametrize("wait", [False, True])
async def test_concurrent_submissions_with_one_request_id_make_one_run(client, raw, tmp_path, wait):
    plan = graph(node("a", "record", {"path": str(tmp_path / "starts")}), name=tmp_path.name)
    request = {"document": json.dumps(plan), "request_id": tmp_path.name, "wait": wait}
    responses = await asyncio.gather(*(raw.SubmitGraph(**request) for _ in range(50)))
    assert (
        {response.run_id for response in responses}
        == {run.id async for run in client.list(name=tmp_path.name)}
        == {responses[0].run_id}
    )
    assert (await client.run(plan, request_id=tmp_path.name)).output == {"a": 1}
    assert len((tmp_path / "starts").read_text().splitlines()) == 1

    error, details = await refusal(raw.SubmitGraph(**request, input_json='{"other": 1}'))
    assert (error.code().name, details["ErrorInfo"].reason) == (
        "ALREADY_EXISTS",
        "REQUEST_ID_REUSED",
    )


async def test_the_order_of_keys_does_not_make_a_request_another_one(client):
    plan = graph(node("a"))
    first = await client.run(plan, input={"a": 1, "b": 2}, request_id="key order")
    assert (await client.run(plan, input={"b": 2, "a": 1}, request_id="key order")).id == first.id


async def test_a_bad_graph_is_refused_logged_and_not_stored(start_server):
    server = start_server()
    document = json.dumps(graph(node("fetch"), node("a", depends_on=["fech"]), node("b", "x")))
    async with server.raw() as raw:
        error, details = await refusal(raw.SubmitGraph(document=document, request_id="r"))
        assert error.code() == grpc.StatusCode.INVALID_ARGUMENT
        assert error.details() == 'task "a" depends on unknown task "fech"'
        assert details["ErrorInfo"].metadata["fault_count"] == "2"
        first, _ = details["BadRequest"].field_violations
        assert (first.reason, first.field) == ("UNKNOWN_DEPENDENCY", "nodes[1].depends_on[0]")
        assert first.description.endswith('did you mean "fetch"?')
        assert server.wait_for_log("refused a graph")["level"] == "warning"
        assert not (await raw.ListRuns()).runs
        assert (await raw.SubmitGraph(document=json.dumps(graph(node("a"))), request_id="r")).run_id


async def test_very_many_faults_still_fit_a_stock_clients_trailers(client, raw):
    plan = graph(*(node(f"{at}{'😀' * 190}", depends_on=["😀" * 5000]) for at in range(100)))
    for _ in range(20):  # Clients refuse trailers at random between their two limits.
        _, details = await refusal(raw.SubmitGraph(document=json.dumps(plan)))
    assert details["ErrorInfo"].metadata["fault_count"] == "100"
    assert len((await client.validate(plan)).faults) == 100


@pytest.mark.parametrize(
    ("rpc", "fields", "code", "words"),
    [
        ("SubmitGraph", {}, "INVALID_ARGUMENT", "task graph is empty"),
        ("SubmitGraph", {"request_id": "x" * 201}, "INVALID_ARGUMENT", "request_id"),
        (
            "SubmitGraph",
            {"graph": {"nodes": [{"params_json": "{"}]}},
            "INVALID_ARGUMENT",
            "nodes[0].params_json",
        ),
        ("SubmitGraph", {"graph": {"nodes": [{"id": "a", "join": 9}]}}, "INVALID_ARGUMENT", "join"),
        ("GetRun", {}, "INVALID_ARGUMENT", "run_id"),
        ("GetRun", {"run_id": "absent"}, "NOT_FOUND", '"absent"'),
        ("ListRuns", {"page_token": "made up"}, "INVALID_ARGUMENT", "page_token"),
        ("ListNodeTypes", {"page_token": "-1"}, "INVALID_ARGUMENT", "page_token"),
        ("CancelRun", {"run_id": "absent"}, "NOT_FOUND", '"absent"'),
        ("CancelNode", {"run_id": "absent"}, "INVALID_ARGUMENT", "node_id"),
    ],
)
async def test_a_bad_request_names_its_cause(raw, rpc, fields, code, words):
    error, _ = await refusal(getattr(raw, rpc)(**fields))
    assert error.code().name == code
    assert words in error.details()


async def test_too_much_unfinished_work_is_asked_to_come_back(start_server):
    server = start_server("--plugin", PLUGIN, "--limit", "unfinished_nodes=10")
    document = json.dumps(graph(*chain(8, "gate")))
    async with server.raw() as raw:
        first = await raw.SubmitGraph(document=document, request_id="first")
        error, details = await refusal(raw.SubmitGraph(document=document))
        assert error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        assert details["RetryInfo"].retry_delay.seconds > 0
        assert (await raw.SubmitGraph(document=document, request_id="first")).run_id == first.run_id
        await raw.CancelRun(run_id=first.run_id)
        assert (await raw.SubmitGraph(document=document)).run_id != first.run_id
