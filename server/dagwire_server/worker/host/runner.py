"""Does what the worker passes on, and passes back what comes of it."""

import asyncio
import logging
import socket
from dataclasses import replace
from typing import Any

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.core.commands import Failure
from dagwire_server.limits import Limits
from dagwire_server.nodes.registry import Registry
from dagwire_server.worker.host.attempt import CANCELLED, Attempt
from dagwire_server.worker.wire import INTERRUPTED, FrameReader, frame, key_of

logger = logging.getLogger(__name__)


def _log_stray_error(_loop: object, context: dict[str, Any]) -> None:
    """The loop's own words would quote the error, and a callback's arguments."""
    logger.error("a handler's task or callback failed", exc_info=context.get("exception"))


class Runner:
    def __init__(self, registry: Registry, limits: Limits, reports: socket.socket) -> None:
        self._registry = registry
        self._limits = limits
        self._reports = reports
        self._running: dict[bytes, Attempt] = {}
        self._one_ended = asyncio.Event()

    async def run(self, orders: socket.socket) -> None:
        """Until the worker hangs up, and every handler has then been stopped."""
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(_log_stray_error)
        _, reader = await loop.create_connection(lambda: FrameReader(self._obey), sock=orders)
        await reader.closed.wait()
        for attempt in list(self._running.values()):
            attempt.stop(Failure(*INTERRUPTED))
        while self._running:
            self._one_ended.clear()
            await self._one_ended.wait()
        await self._registry.close()

    def _obey(self, content: bytes) -> None:
        order = pb.WorkResponse.FromString(content)
        if order.HasField("welcome"):
            terms = order.welcome
            self._limits = replace(
                self._limits, value_bytes=terms.value_bytes, stream_bytes=terms.stream_bytes
            )
        for assignment in order.assignments:
            started = Attempt(assignment, self._registry, self._tell)
            self._running[key_of(assignment.id)] = started
            started.start(self._limits)
        for cancelled in order.cancels:
            if attempt := self._running.get(key_of(cancelled)):
                attempt.stop(CANCELLED)

    def _tell(self, news: pb.Update | pb.Result) -> None:
        if isinstance(news, pb.Update):
            report = pb.WorkRequest(updates=[news])
        else:
            report = pb.WorkRequest(results=[news])
            del self._running[key_of(news.id)]
            self._one_ended.set()
        # At once, since the next handler may block the loop. The worker makes the batches.
        self._reports.sendall(frame(report.SerializeToString()))
