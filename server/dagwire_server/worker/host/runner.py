"""Does what the worker passes on, and passes back what comes of it."""

import asyncio
import socket
from dataclasses import replace

from dagwire.execution.executor import LocalExecutor
from dagwire.execution.frames import FrameReader, frame
from dagwire.execution.handlers import log_stray_error
from dagwire.execution.reports import interrupted
from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base.limits import Limits
from dagwire_server.nodes.registry import Registry
from dagwire_server.worker.host.attempt import CANCELLED, Attempt
from dagwire_server.worker.wire import SHUT_DOWN, key_of

_RESULTS_PER_REPORT = 32
"""The server can then work on some while the rest are being made."""


class Runner:
    def __init__(self, registry: Registry, limits: Limits, reports: socket.socket) -> None:
        self._executor = LocalExecutor(registry, limits)
        self._unsent = pb.WorkRequest()
        self._reports = reports
        self._running: dict[bytes, Attempt] = {}
        self._one_ended = asyncio.Event()

    async def run(self, orders: socket.socket) -> None:
        """Until the worker hangs up, and every handler has then been stopped."""
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(log_stray_error)
        _, reader = await loop.create_connection(lambda: FrameReader(self._obey), sock=orders)
        await reader.closed.wait()
        for attempt in list(self._running.values()):
            attempt.stop(interrupted(SHUT_DOWN))
        while self._running:
            self._one_ended.clear()
            await self._one_ended.wait()
        self._send()
        await self._executor.registry.close()

    def _obey(self, content: bytes) -> None:
        order = pb.WorkResponse.FromString(content)
        if order.HasField("welcome"):
            terms = order.welcome
            self._executor.limits = replace(
                self._executor.limits,
                value_bytes=terms.value_bytes,
                stream_bytes=terms.stream_bytes,
            )
        for assignment in order.assignments:
            started = Attempt(assignment, self._tell)
            self._running[key_of(assignment.id)] = started
            started.start(self._executor)
        for cancelled in order.cancels:
            if attempt := self._running.get(key_of(cancelled)):
                attempt.stop(CANCELLED)

    def _tell(self, news: pb.Update | pb.Result) -> None:
        if isinstance(news, pb.Update):
            self._unsent.updates.append(news)
            self._send()  # At once, since its handler may go on to block the loop.
            return
        if not self._unsent.results:
            asyncio.get_running_loop().call_soon(self._send)
        self._unsent.results.append(news)
        if len(self._unsent.results) == _RESULTS_PER_REPORT:
            self._send()
        del self._running[key_of(news.id)]
        self._one_ended.set()

    def _send(self) -> None:
        report, self._unsent = self._unsent.SerializeToString(), pb.WorkRequest()
        if report:
            self._reports.sendall(frame(report))
