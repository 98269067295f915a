"""The attempts that a worker holds. They outlast any one stream, and any one host."""

import asyncio
import logging
from typing import NamedTuple

from dagwire.execution.errors import SetupError
from dagwire.v1 import worker_pb2 as pb
from dagwire.worker.host import SHUT_DOWN, HostFactory, key_of
from dagwire.worker.outbox import Outbox

logger = logging.getLogger(__name__)


class _Running(NamedTuple):
    id: pb.AttemptId
    is_isolated: bool


class Workload:
    def __init__(self, make_host: HostFactory) -> None:
        self.outbox = Outbox()
        self._make_host = make_host
        self._host = make_host(self._record)
        self.isolates = self._host.isolates
        self._types: list[pb.ServedType] = []
        self._welcome = pb.WorkResponse()
        self._running: dict[bytes, _Running] = {}
        self._has_new_host = False
        """It has replaced one that died, and has been given nothing yet."""
        self._has_given_up = False

    async def start(self) -> list[pb.ServedType]:
        """Give the types that it serves. Raises `SetupError`."""
        self._types = await self._host.start()
        return self._types

    async def replace_hosts(self) -> SetupError:
        """Start a host whenever the last has died. Returns why another would be of no use."""
        while True:
            death = await asyncio.shield(self._host.ended)
            if self._has_new_host:
                return death
            logger.warning("restarting the handlers", extra={"why": str(death)})
            self._fail_running(str(death), pb.FAILURE_CAUSE_PROCESS_LOST)
            self._host, self._has_new_host = self._make_host(self._record), True
            self._host.send(self._welcome)
            try:
                await self._host.start(announced=self._types)
            except SetupError as error:
                return error

    def held(self) -> list[pb.AttemptId]:
        running = [each.id for each in self._running.values()]
        return running + [result.id for result in self.outbox.results.values()]

    def take(self, message: pb.WorkResponse) -> None:
        if is_welcome := message.HasField("welcome"):
            self._welcome = pb.WorkResponse(welcome=message.welcome)
        for acknowledgement in message.acknowledgements:
            self.outbox.acknowledge(key_of(acknowledgement.id))
        for assignment in message.assignments:
            assignment.isolate &= self.isolates
            # A copy, since a part of a message keeps all of it in memory.
            key = key_of(assignment.id)
            self._running[key] = _Running(pb.AttemptId.FromString(key), assignment.isolate)
            self._has_new_host = False
        if self._has_given_up:
            self._fail_running(SHUT_DOWN, pb.FAILURE_CAUSE_SHUTDOWN)
        elif message.assignments or message.cancels or is_welcome:
            self._host.send(message)

    async def give_up(self) -> None:
        """Stop all that runs, and report it as interrupted, with whatever is on its way here."""
        if self._running:
            logger.warning("interrupting attempts", extra={"count": len(self._running)})
        await self._host.stop()
        self._has_given_up = True
        self._fail_running(SHUT_DOWN, pb.FAILURE_CAUSE_SHUTDOWN)

    def _fail_running(self, message: str, cause: pb.FailureCause.ValueType) -> None:
        for attempt, is_isolated in self._running.values():
            # One in a process of its own dies with the host, but cannot have killed it.
            own = pb.FAILURE_CAUSE_SHUTDOWN if is_isolated else cause
            failure = pb.Failure(reason="INTERRUPTED", message=message, cause=own)
            self.outbox.add_result(pb.Result(id=attempt, failure=failure))
        self._running.clear()

    def _record(self, report: pb.WorkRequest) -> None:
        for update in report.updates:
            if key_of(update.id) in self._running:
                self.outbox.add_update(update)
        for result in report.results:
            if self._running.pop(key_of(result.id), None):
                self.outbox.add_result(result)
