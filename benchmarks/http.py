"""The Connect protocol beside gRPC: the same call to the same server, on the four workloads."""

import aiohttp
import grpc
import msgspec
import uvloop

from benchmarks.report import report, times_as_long
from benchmarks.server import Server, free_address, serving
from benchmarks.setup import Setup
from benchmarks.workloads import WORKLOADS, Rates, Shape, graph_of, measure
from dagwire.v1 import engine_pb2, engine_pb2_grpc

MOST_TIMES = 2
_SUBMIT = "/dagwire.v1.EngineService/SubmitGraph"


def compare(setup: Setup) -> bool:
    address = free_address()
    with serving(setup.new_store(), "--http", address) as server:
        over_grpc = uvloop.run(_measure_grpc(server))
        over_http = uvloop.run(_measure_http(server, f"http://{address}"))
    rows = [[title, *times_as_long(over_http[title], over_grpc, MOST_TIMES)] for title in over_http]
    return report(["times as long as gRPC", *WORKLOADS], rows)


async def _measure_grpc(server: Server) -> Rates:
    metadata = (server.authorization,)
    async with grpc.aio.insecure_channel(server.address) as channel:
        stub = engine_pb2_grpc.EngineServiceStub(channel)

        async def run_graph(shape: Shape) -> None:
            run = await stub.SubmitGraph(_request(shape), metadata=metadata)
            assert run.status == engine_pb2.RUN_STATUS_COMPLETED, run.error

        return await measure(run_graph)


async def _measure_http(server: Server, link: str) -> dict[str, Rates]:
    headers = [server.authorization]
    async with aiohttp.ClientSession(link, headers=headers, raise_for_status=True) as session:

        async def submit(encoding: str, body: bytes) -> bytes:
            content_type = {"content-type": f"application/{encoding}"}
            async with session.post(_SUBMIT, data=body, headers=content_type) as response:
                return await response.read()

        async def in_binary(shape: Shape) -> None:
            answer = await submit("proto", _request(shape).SerializeToString())
            run = engine_pb2.SubmitGraphResponse.FromString(answer)
            assert run.status == engine_pb2.RUN_STATUS_COMPLETED, run.error

        async def in_json(**source: object) -> None:
            answer = await submit("json", msgspec.json.encode({**source, "wait": True}))
            assert msgspec.json.decode(answer)["status"] == "RUN_STATUS_COMPLETED", answer

        return {
            "binary": await measure(in_binary),
            "JSON, with a `document`": await measure(lambda s: in_json(document=_document(s))),
            "JSON, with a `graph`": await measure(lambda s: in_json(graph=graph_of(s, "nothing"))),
        }


def _request(shape: Shape) -> engine_pb2.SubmitGraphRequest:
    return engine_pb2.SubmitGraphRequest(document=_document(shape), wait=True)


def _document(shape: Shape) -> str:
    return msgspec.json.encode(graph_of(shape, "nothing")).decode()
