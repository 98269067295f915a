"""The health port of `run_worker`. The shared scenarios follow readiness through an outage."""

import asyncio
import socket

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub

import dagwire
from tests.clients.drivers import free_addresses


@dagwire.node("healthy")
async def healthy(ctx):
    return None


async def test_a_worker_without_a_server_is_live_and_not_ready():
    health, absent = free_addresses(2)
    worker = asyncio.create_task(dagwire.run_worker(healthy, address=absent, health=health))
    options = [("grpc.initial_reconnect_backoff_ms", 100)]
    async with grpc.aio.insecure_channel(health, options) as channel:

        async def status(service):
            request = HealthCheckRequest(service=service)
            return (await HealthStub(channel).Check(request, wait_for_ready=True)).status

        assert await status("liveness") == HealthCheckResponse.SERVING
        assert await status("readiness") == await status("") == HealthCheckResponse.NOT_SERVING
        with pytest.raises(grpc.aio.AioRpcError, match="NOT_FOUND"):
            await status("happiness")
    worker.cancel()
    await asyncio.wait([worker])


async def test_a_port_that_is_taken_or_malformed_stops_the_worker():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        for health, why in (address, "cannot listen on"), ("8080", "HOST:PORT"):
            with pytest.raises(dagwire.DagwireError, match=why):
                await dagwire.run_worker(healthy, address=address, health=health)
