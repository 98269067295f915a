import asyncio
import base64
import gzip
import json
from functools import partial

import grpc
import pytest
from connectrpc.client import ConnectClient
from connectrpc.compat import google_protobuf_binary_codec, google_protobuf_json_codec
from connectrpc.errors import ConnectError
from connectrpc.method import IdempotencyLevel, MethodInfo, StreamType
from google.rpc import error_details_pb2, status_pb2
from yarl import URL

from dagwire.v1 import engine_pb2 as pb
from tests.api.http.clients import ENGINE, Http, envelope, link_of, next_message

CODECS = [google_protobuf_binary_codec(), google_protobuf_json_codec()]
JSON = {"content-type": "application/json"}
OVER_THE_LIMIT = 3 * 2**20


class Connect:
    """The Connect project's own client."""

    def __init__(self, server, codec):
        self.client = ConnectClient(link_of(server).rstrip("/"), codec=codec)
        self._headers = {"authorization": f"Bearer {server.token}"}

    def call(self, rpc, **fields):
        streams = (
            pb.DESCRIPTOR.services_by_name["EngineService"].methods_by_name[rpc].server_streaming
        )
        method = MethodInfo(
            name=rpc,
            service_name=ENGINE,
            input=getattr(pb, f"{rpc}Request"),
            output=getattr(pb, f"{rpc}Response"),
            idempotency_level=IdempotencyLevel.UNKNOWN,
            stream_type=StreamType.SERVER_STREAM if streams else StreamType.UNARY,
        )
        execute = self.client.execute_server_stream if streams else self.client.execute_unary
        return execute(request=method.input(**fields), method=method, headers=self._headers)


@pytest.fixture(params=CODECS, ids=lambda codec: codec.name())
async def connect(request, http_server):
    connected = Connect(http_server, request.param)
    async with connected.client:
        yield connected


async def joined(pages):
    return b"".join([page.SerializeToString() async for page in pages])


def reason_of(error):
    value = base64.b64decode(error["details"][0]["value"] + "==")
    return error_details_pb2.ErrorInfo.FromString(value).reason


async def test_a_run_looks_the_same_as_over_grpc(connect, http_server):
    # Large enough to be converted in a thread, each way.
    nodes = [
        {"id": f"n{at}", "type": "echo", "params_json": f'"é {"x" * 200}"'} for at in range(99)
    ]
    nodes.append({"id": "big", "type": "big", "params_json": '{"size": 270000}'})

    run = await connect.call("SubmitGraph", graph={"nodes": nodes}, wait=True)

    assert run.status == pb.RUN_STATUS_COMPLETED
    async with http_server.raw() as raw:
        assert await connect.call("GetRun", run_id=run.run_id) == await raw.GetRun(
            run_id=run.run_id
        )
        for rpc, more in (("WatchEvents", {}), ("ReadOutput", {"node_id": "big"})):
            ours, theirs = partial(connect.call, rpc), getattr(raw, rpc)
            fields = {"run_id": run.run_id, **more}
            assert await joined(ours(**fields)) == await joined(theirs(**fields))


async def test_an_error_has_the_code_message_and_details_that_grpc_gives(connect, http_server):
    document = "nodes: [{id: a, type: noop, depends_on: [b]}]"

    with pytest.raises(ConnectError) as ours:
        await connect.call("SubmitGraph", document=document)

    async with http_server.raw() as raw:
        with pytest.raises(grpc.aio.AioRpcError) as theirs:
            await raw.SubmitGraph(document=document)
    status = status_pb2.Status.FromString(
        theirs.value.trailing_metadata()["grpc-status-details-bin"]
    )
    assert ours.value.code.name == theirs.value.code().name == "INVALID_ARGUMENT"
    assert ours.value.message == status.message == 'task "a" depends on unknown task "b"'
    assert [(detail.type_name, detail.message_bytes) for detail in ours.value.details] == [
        (detail.TypeName(), detail.value) for detail in status.details
    ]


async def test_a_stream_ends_with_its_error(connect):
    with pytest.raises(ConnectError, match='there is no run "nope"') as refusal:
        await anext(connect.call("WatchEvents", run_id="nope"))

    assert refusal.value.code.name == "NOT_FOUND"


async def test_every_rpc_is_served_and_wants_a_token(http_server):
    for rpc in pb.DESCRIPTOR.services_by_name["EngineService"].methods:
        kind = "connect+json" if rpc.server_streaming else "json"
        answer = await Http(http_server, "wrong").request(
            "POST", f"/{ENGINE}/{rpc.name}", {"content-type": f"application/{kind}"}
        )

        error = json.loads(answer.body[5:])["error"] if rpc.server_streaming else answer.json
        assert (error["code"], reason_of(error)) == ("unauthenticated", "UNAUTHENTICATED"), rpc.name


@pytest.mark.parametrize("path", [f"/{ENGINE}/SubmitGraph", "/tasks"])
async def test_a_stranger_is_refused_before_sending_the_body(http_server, path):
    url = URL(link_of(http_server))
    reader, writer = await asyncio.open_connection(url.host, url.port)
    head = f"POST {path} HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\n"

    writer.write(f"{head}content-length: 1000\r\n\r\n".encode())

    assert (await reader.readline()).startswith(b"HTTP/1.1 401")
    writer.close()


async def test_roles_and_namespaces_apply(http, alone):
    run = await http.call("SubmitGraph", document="nodes: [{id: a, type: noop}]")
    watcher = await http.with_role("WATCH")

    assert (await watcher.call("GetRun", runId=run.json["runId"])).status == 200
    assert (await watcher.call("SubmitGraph")).json["code"] == "permission_denied"
    assert (await alone.call("GetRun", runId=run.json["runId"])).json["code"] == "not_found"


async def test_events_arrive_while_the_run_goes_on(http):
    run = await http.call("SubmitGraph", document="nodes: [{id: a, type: gate}]")
    run_id = run.json["runId"]

    async with http.session() as session:
        stream = await http.watch(session, runId=run_id, kinds=["node_started", "node_cancelled"])
        assert "nodeStarted" in (await next_message(stream))["events"][0]
        await http.call("CancelRun", run_id=run_id)
        assert "nodeCancelled" in (await next_message(stream))["events"][0]
        assert await next_message(stream) == {}


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (b'{"graph": {"nodes": [{"depend_on": ["a"]}]}}', 'no field named "depend_on"'),
        (b'{"graph": {"nodes": [{"depends_on": ["a"], "dependsOn": []}]}}', "the same field"),
        (b'{"wait": true, "wait": false}', 'the key "wait" is repeated'),
        (b'{"graph": {"nodes": [{"retry": []}]}}', "must be a JSON object"),
        (b'{"graph": {"edges": [{"on": true}]}}', "does not take true or false"),
        (b'{"document": {"nodes": []}}', 'is text: put its JSON in a string, or use "graph"'),
        (b'{"inputJson": [1]}', '"inputJson" is text'),
        (b"[]", "must be a JSON object"),
        (b'{"wait": 3}', "Expected true or false"),
        (b'{"graph": {"edges": [{"on": 1e999}]}}', "infinity"),
        (b'{"wait": ', "invalid JSON at line 1"),
        (b'{"document": "\xff"}', "can't decode"),
        (b'{"x": ' + b"[" * 100_000, "json_depth"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_json_is_refused_where_a_part_of_it_would_be_lost(http, body, complaint):
    answer = await http.request("POST", f"/{ENGINE}/SubmitGraph", JSON, data=body)

    assert (answer.status, reason_of(answer.json)) == (400, "INVALID_REQUEST")
    assert complaint in answer.json["message"]


@pytest.mark.parametrize(
    ("method", "rpc", "headers", "status", "advice"),
    [
        ("POST", "ListRuns", {}, 415, "Content-Type: application/json"),
        ("POST", "ListRuns", {"content-type": "text/plain"}, 415, '"text/plain": send ListRuns'),
        ("POST", "WatchEvents", JSON, 415, "Content-Type: application/connect+json"),
        ("POST", "ListRun", JSON, 404, 'no RPC "ListRun": try ListRuns'),
        ("GET", "ListRuns", {}, 405, "send ListRuns as a POST"),
    ],
)
async def test_a_misshapen_call_is_told_what_to_send(http, method, rpc, headers, status, advice):
    path = f"/{ENGINE}/{rpc}"

    answer = await http.request(method, path, headers, skip_auto_headers=["content-type"])

    assert answer.status == status
    assert advice in answer.json["message"]


async def test_a_broken_binary_message_is_refused(http):
    headers = {"content-type": "application/proto"}

    answer = await http.request("POST", f"/{ENGINE}/GetRun", headers, data=b"\xff")

    assert (answer.status, reason_of(answer.json)) == (400, "INVALID_REQUEST")


@pytest.mark.parametrize(("encoding", "pack"), [("identity", bytes), ("gzip", gzip.compress)])
async def test_a_body_is_limited_by_its_unpacked_size(http, encoding, pack):
    async def send(rpc, headers, data):
        return await http.request("POST", f"/{ENGINE}/{rpc}", headers, data=data)

    unary = {**JSON, "content-encoding": encoding}
    streaming = {"content-type": "application/connect+json", "connect-content-encoding": encoding}
    small, large = pack(b"{}"), pack(b"{}".ljust(OVER_THE_LIMIT))

    assert (await send("ListRuns", unary, small)).status == 200
    assert (await send("ListRuns", unary, large)).json["code"] == "resource_exhausted"
    stream = await send("ReadOutput", streaming, envelope(large, flags=encoding == "gzip"))
    assert json.loads(stream.body[5:])["error"]["code"] == "resource_exhausted"


async def test_a_body_may_begin_with_a_byte_order_mark(http):
    headers, body = {"content-type": "application/json"}, "{}".encode("utf-8-sig")
    assert (await http.request("POST", f"/{ENGINE}/ListRuns", headers, data=body)).status == 200
