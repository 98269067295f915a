"""grpc.health.v1, for the main port and for a port of its own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse

from dagwire_server.api.listening import EXCLUSIVE_PORT, listen
from dagwire_server.api.rpc.service import SERVICES

_READINESS_NAMES = ("", "readiness", *(described.full_name for described in SERVICES))
_REQUEST_BYTES = 1024


class Health:
    def __init__(self) -> None:
        self._servicer = health.aio.HealthServicer()
        self._updates: set[asyncio.Task[None]] = set()
        self._set("liveness", serving=True)
        self.set_readiness(False)

    def set_readiness(self, ready: bool) -> None:
        for name in _READINESS_NAMES:
            self._set(name, serving=ready)

    def add_to(self, server: grpc.aio.Server) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self._servicer, server)

    @contextlib.asynccontextmanager
    async def port(self, address: str) -> AsyncIterator[str]:
        """Serves nothing else, and without TLS, which Kubernetes' probes do not speak."""
        server = grpc.aio.server(
            options=[EXCLUSIVE_PORT, ("grpc.max_receive_message_length", _REQUEST_BYTES)]
        )
        self.add_to(server)
        try:
            address = listen(server, address)
            await server.start()
            yield address
        finally:
            await server.stop(None)

    def _set(self, name: str, *, serving: bool) -> None:
        status = HealthCheckResponse.SERVING if serving else HealthCheckResponse.NOT_SERVING
        self._updates.add(task := asyncio.create_task(self._servicer.set(name, status)))
        task.add_done_callback(self._updates.discard)
