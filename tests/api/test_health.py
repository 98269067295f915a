import asyncio

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.graphs import graph, node
from tests.harness import PLUGIN

Status = health_pb2.HealthCheckResponse


async def test_liveness_is_answered_while_the_loop_is_held_and_fails_if_that_lasts(start_server):
    server = start_server("--plugin", PLUGIN, "--health", "127.0.0.1:0", "--limit", "stall_ms=300")
    address = server.wait_for_log("answering health checks")["address"]
    async with server.client() as client, grpc.aio.insecure_channel(address) as channel:
        probe = health_pb2.HealthCheckRequest(service="liveness")
        statuses = aiter(health_pb2_grpc.HealthStub(channel).Watch(probe))
        while (await anext(statuses)).status != Status.SERVING:
            pass
        blocking = asyncio.create_task(client.run(graph(node("a", "block", {"seconds": 1}))))
        assert (await anext(statuses)).status == Status.NOT_SERVING
        assert not blocking.done()
        assert (await anext(statuses)).status == Status.SERVING
        assert (await blocking).status == "completed"
