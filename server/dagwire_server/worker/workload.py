"""The attempts that a worker holds. They outlast any one stream."""

import asyncio
import contextlib
import logging
from dataclasses import replace

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.limits import Limits
from dagwire_server.nodes.registry import Registry
from dagwire_server.worker.attempt import INTERRUPTED, Attempt
from dagwire_server.worker.handlers import HandlerLoop
from dagwire_server.worker.outbox import Outbox, key_of

logger = logging.getLogger(__name__)


class Workload:
    """Lives on the stream's loop, and never waits for the handlers'."""

    def __init__(self, registry: Registry, limits: Limits) -> None:
        self.outbox = Outbox()
        self._registry = registry
        self._limits = limits
        self._loop = asyncio.get_running_loop()
        self._handlers = HandlerLoop()
        self._running: dict[bytes, Attempt] = {}
        self._has_given_up = False

    def held(self) -> list[pb.AttemptId]:
        running = [attempt.id for attempt in self._running.values()]
        return running + [result.id for result in self.outbox.results.values()]

    def accept(self, terms: pb.Welcome) -> None:
        self._limits = replace(
            self._limits, value_bytes=terms.value_bytes, stream_bytes=terms.stream_bytes
        )

    def take(self, message: pb.WorkResponse) -> None:
        for assignment in message.assignments:
            self._start(assignment)
        for cancelled in message.cancels:
            if attempt := self._running.get(key_of(cancelled)):
                self._handlers.cancel(attempt)
        for acknowledgement in message.acknowledgements:
            self.outbox.results.pop(key_of(acknowledgement.id), None)

    def give_up(self) -> None:
        """Report as interrupted all that runs, and whatever is still on its way here."""
        self._has_given_up = True
        if self._running:
            logger.warning("interrupting attempts", extra={"count": len(self._running)})
        for attempt in list(self._running.values()):
            self._handlers.cancel(attempt)
            self._record(attempt.result(INTERRUPTED))

    async def close(self) -> None:
        for attempt in self._running.values():
            self._handlers.cancel(attempt)
        await self._handlers.close(self._registry)

    def _start(self, assignment: pb.Assignment) -> None:
        attempt = Attempt(assignment, self._registry, self._tell)
        self._running[key_of(attempt.id)] = attempt
        if self._has_given_up:
            self._record(attempt.result(INTERRUPTED))
        else:
            self._handlers.start(attempt, self._limits)

    def _tell(self, news: pb.Update | pb.Result) -> None:
        with contextlib.suppress(RuntimeError):  # The handler has outlived the stream's loop.
            self._loop.call_soon_threadsafe(self._record, news)

    def _record(self, news: pb.Update | pb.Result) -> None:
        if isinstance(news, pb.Update):
            self.outbox.add_update(news)
        elif self._running.pop(key_of(news.id), None):
            self.outbox.add_result(news)
