"""Callers that send too much, ask for costly checks, or never read."""

import asyncio
import contextlib
import json
import struct
import time
from urllib.parse import urlsplit

import aiohttp
import grpc

from dagwire.v1 import engine_pb2 as pb
from dagwire_server.base.limits import KIB, MIB
from tests.graphs import graph, node

_HTTP = "--http", "127.0.0.1:0"
_PATH = "/dagwire.v1.EngineService/"
_REFUSALS = grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.INVALID_ARGUMENT
_STUCK_SECONDS = 5


def _link(server):
    return server.wait_for_log("serving")["link"].rstrip("/")


def _empty_objects(size):
    return '{"a": [' + "{}," * (size // 3) + "{}]}"


async def _validate_over_grpc(server, request):
    async with server.raw() as raw:
        call = raw.channel.unary_unary(_PATH + "ValidateGraph")
        try:
            await call(request, metadata=[("authorization", f"Bearer {server.token}")])
        except grpc.aio.AioRpcError as error:
            return error.code() in _REFUSALS
    return True


async def _validate_over_http(server, body, kind):
    async def chunks():
        for start in range(0, len(body), MIB):
            yield body[start : start + MIB]

    headers = {"authorization": f"Bearer {server.token}", "content-type": f"application/{kind}"}
    url = _link(server) + _PATH + "ValidateGraph"
    async with aiohttp.request("POST", url, data=chunks(), headers=headers) as response:
        return response.status in (200, 400, 429)


async def case_large_requests(trial):
    """Each is served or refused: as a document, an input or a message, and many at once."""
    size = trial.size(62 * MIB, 12 * MIB)
    text, small = _empty_objects(size), json.dumps(graph(node("a")))
    document = pb.ValidateGraphRequest(document=text).SerializeToString()
    as_input = pb.ValidateGraphRequest(document=small, input_json=text).SerializeToString()
    empty_node = pb.ValidateGraphRequest(graph={"nodes": [{}]}).graph.SerializeToString()
    graph_tag = pb.ValidateGraphRequest(graph={}).SerializeToString()[:1]
    message = graph_tag + _varint(size) + empty_node * (size // len(empty_node))
    as_json = json.dumps({"document": text}).encode()
    as_json_graph = text.replace('{"a":', '{"graph": {"nodes":', 1).encode() + b"}"
    del text
    async with trial.server(*_HTTP) as server:
        for name, count, call, *arguments in (
            ("documents", 3, _validate_over_grpc, document),
            ("inputs", 3, _validate_over_grpc, as_input),
            ("messages", 3, _validate_over_grpc, message),
            ("many documents", trial.size(20, 4), _validate_over_grpc, document),
            ("HTTP documents", 3, _validate_over_http, as_json, "json"),
            ("HTTP graphs", 3, _validate_over_http, as_json_graph, "json"),
            ("many HTTP documents", trial.size(20, 4), _validate_over_http, document, "proto"),
        ):
            began = time.monotonic()
            answered = await asyncio.gather(*(call(server, *arguments) for _ in range(count)))
            trial.require(all(answered), f"{name} were neither served nor refused")
            trial.counts[f"ms for {name}"] = round((time.monotonic() - began) * 1000)


def _varint(number):
    low, rest = number & 0x7F, number >> 7
    return bytes([low | 0x80]) + _varint(rest) if rest else bytes([low])


async def case_costly_schema(trial):
    schema = {"properties": {"a": {"items": {"allOf": [{"minimum": -n} for n in range(3000)]}}}}
    document = json.dumps(graph(node("a"), input_schema=schema))
    given = json.dumps({"a": [1] * 1_000_000}, separators=",:")
    async with trial.server() as server, server.raw() as raw:
        response = await raw.ValidateGraph(document=document, input_json=given)
        trial.require("steps" in response.faults[0].message, "the check was not refused")


@contextlib.asynccontextmanager
async def _stuck_over_grpc(server, rpc, count, fields):
    # Without probing, the client's own window stays small, as a stalled network's would.
    async with server.raw(**{"http2.bdp_probe": 0}) as raw:
        calls = [getattr(raw, rpc)(**fields) for _ in range(count)]
        yield
        for call in calls:
            call.cancel()


@contextlib.asynccontextmanager
async def _stuck_over_http(server, rpc, count, fields):
    link, body = urlsplit(_link(server)), json.dumps(fields).encode()
    body = struct.pack(">BI", 0, len(body)) + body
    head = (
        f"POST {_PATH}{rpc} HTTP/1.1\r\nHost: {link.netloc}\r\nContent-Length: {len(body)}\r\n"
        f"Authorization: Bearer {server.token}\r\nContent-Type: application/connect+json\r\n\r\n"
    )
    writers = []
    try:
        for _ in range(count):
            _, writer = await asyncio.open_connection(link.hostname, link.port, limit=KIB)
            writer.write(head.encode() + body)
            writers.append(writer)
        yield
    finally:
        for writer in writers:
            writer.transport.abort()


async def _never_read(trial, plan, rpc, count, **fields):
    """Meanwhile a client that does read gets the run's large output, if need be by trying again."""
    for stuck in _stuck_over_grpc, _stuck_over_http:
        async with trial.server(*_HTTP) as server, server.client() as client:
            run = await client.submit(plan)
            await client.wait(run.id)
            async with stuck(server, rpc, count, {"run_id": run.id, **fields}):
                await asyncio.sleep(trial.size(_STUCK_SECONDS, 1))
                async with asyncio.timeout(120):
                    output = await client.output(run.id, "large")
                trial.require(len(output) >= MIB, "a reader was not served")


async def case_watchers_that_never_read(trial):
    events = (node(f"n{i}", "big", {"size": 100 * KIB}) for i in range(100))
    plan = graph(*events, node("large", "big", {"size": 2 * MIB}), output="done")
    await _never_read(trial, plan, "WatchEvents", trial.size(1000, 100))


async def case_stuck_readers(trial):
    plan = graph(node("large", "big", {"size": 30 * MIB}), output="done")
    await _never_read(trial, plan, "ReadOutput", trial.size(60, 10), node_id="large")
