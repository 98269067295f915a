import asyncio

from dagwire.v1 import engine_pb2 as pb
from dagwire.v1 import engine_pb2_grpc
from dagwire_server.api.auth.caller import TRACEPARENT
from dagwire_server.api.buffers.requests import RequestBuffers
from dagwire_server.api.buffers.responses import ResponseBuffers
from dagwire_server.api.grpc_server import GrpcServer
from dagwire_server.api.health import Health
from dagwire_server.base.limits import Limits
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.boot.config import Config
from dagwire_server.nodes.policy import Policy
from tests.harness import RawClient


class TraceEcho:
    def __init__(self):
        memory = MemoryBudget(Limits().memory_bytes)
        self.requests, self.responses = RequestBuffers(memory, Limits()), ResponseBuffers(memory)

    async def bind(self, authorization, rpc):
        return getattr(self, rpc)

    async def ForkRun(self, request):
        await asyncio.sleep(0)
        return pb.ForkRunResponse(run_id=TRACEPARENT.get())

    async def WatchEvents(self, request):
        yield pb.WatchEventsResponse(resume_token=TRACEPARENT.get()).SerializeToString()


async def test_each_method_sees_the_traceparent_of_its_own_call(tmp_path):
    config = Config(store="", policy=Policy(workspace=tmp_path), listen="127.0.0.1:0")
    server = GrpcServer(config, TraceEcho(), Health())
    await server.start()

    async def seen(stub, sent):
        metadata = [("traceparent", sent)] if sent else []
        fork = await stub.ForkRun(pb.ForkRunRequest(), metadata=metadata)
        watch = stub.WatchEvents(pb.WatchEventsRequest(), metadata=metadata)
        return {fork.run_id, *[response.resume_token async for response in watch]}

    try:
        async with RawClient(server.address, "", {}) as raw:
            stub = engine_pb2_grpc.EngineServiceStub(raw.channel)
            answers = await asyncio.gather(*(seen(stub, sent) for sent in ("one", "", "two")))
    finally:
        await server.stop()
    assert answers == [{"one"}, {""}, {"two"}]
