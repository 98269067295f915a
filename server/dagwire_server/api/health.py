"""grpc.health.v1, for the main port and for a port of its own."""

import asyncio
import contextlib
import logging
import threading
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckResponse

from dagwire_server.api.listening import EXCLUSIVE_PORT, listen
from dagwire_server.api.rpc.service import SERVICES

logger = logging.getLogger(__name__)

_LIVENESS = "liveness"
_READINESS_NAMES = ("", "readiness", *(described.full_name for described in SERVICES))
_REQUEST_BYTES = 1024
_PORT_THREADS = 2
_TICKS_PER_STALL = 30


class Health:
    def __init__(self) -> None:
        self._on_loop = health.aio.HealthServicer()
        self._off_loop = health.HealthServicer()
        self._updates: set[asyncio.Task[None]] = set()
        self._is_serving = False
        self._set(_LIVENESS, serving=True)
        self.set_readiness(False)

    def note_serving(self, *, ready: bool) -> None:
        """Until the ports are open the server is not ready, whatever its engines say."""
        self._is_serving = True
        self.set_readiness(ready)

    def set_readiness(self, ready: bool) -> None:
        for name in _READINESS_NAMES:
            self._set(name, serving=ready and self._is_serving)

    def add_to(self, server: grpc.aio.Server) -> None:
        health_pb2_grpc.add_HealthServicer_to_server(self._on_loop, server)

    @contextlib.asynccontextmanager
    async def port(self, address: str, stall_ms: int) -> AsyncIterator[str]:
        """Serves nothing else, and without TLS, which Kubernetes' probes do not speak.

        It has its own threads, so it answers while a handler holds the event loop.
        """
        server = grpc.server(
            ThreadPoolExecutor(_PORT_THREADS, "dagwire-health"),
            options=[EXCLUSIVE_PORT, ("grpc.max_receive_message_length", _REQUEST_BYTES)],
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._off_loop, server)
        address, closed = listen(server, address), threading.Event()
        watched = asyncio.get_running_loop(), stall_ms / 1000, closed
        watchdog = threading.Thread(target=self._watch_loop, args=watched, name="dagwire-watchdog")
        server.start()
        watchdog.start()
        try:
            yield address
        finally:
            closed.set()
            watchdog.join()
            server.stop(None).wait()

    def _watch_loop(
        self, loop: asyncio.AbstractEventLoop, stall_seconds: float, closed: threading.Event
    ) -> None:
        """Time is counted in ticks, so a process that was suspended is not taken for stuck."""
        answered, missed = threading.Event(), 0
        answered.set()
        while not closed.wait(stall_seconds / _TICKS_PER_STALL):
            if answered.is_set():
                if missed >= _TICKS_PER_STALL:
                    self._off_loop.set(_LIVENESS, HealthCheckResponse.SERVING)
                missed = 0
                answered.clear()
                loop.call_soon_threadsafe(answered.set)
            elif (missed := missed + 1) == _TICKS_PER_STALL:
                self._off_loop.set(_LIVENESS, HealthCheckResponse.NOT_SERVING)
                logger.error("the event loop is stuck", extra={"seconds": stall_seconds})

    def _set(self, name: str, *, serving: bool) -> None:
        status = HealthCheckResponse.SERVING if serving else HealthCheckResponse.NOT_SERVING
        self._off_loop.set(name, status)
        self._updates.add(task := asyncio.create_task(self._on_loop.set(name, status)))
        task.add_done_callback(self._updates.discard)
