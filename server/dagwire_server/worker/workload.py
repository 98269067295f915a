"""The attempts that a worker holds. They outlast any one stream."""

import logging

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.worker.child import Host
from dagwire_server.worker.outbox import Outbox
from dagwire_server.worker.wire import SHUT_DOWN, key_of

logger = logging.getLogger(__name__)


class Workload:
    def __init__(self) -> None:
        self.outbox = Outbox()
        self.host = Host(self._record)
        self._running: dict[bytes, pb.AttemptId] = {}
        self._has_given_up = False

    def held(self) -> list[pb.AttemptId]:
        return [*self._running.values(), *(result.id for result in self.outbox.results.values())]

    def take(self, message: pb.WorkResponse) -> None:
        for acknowledgement in message.acknowledgements:
            self.outbox.results.pop(key_of(acknowledgement.id), None)
        for assignment in message.assignments:
            # A copy, since a part of a message keeps all of it in memory.
            key = key_of(assignment.id)
            self._running[key] = pb.AttemptId.FromString(key)
        if self._has_given_up:
            self._interrupt_running()
        elif message.assignments or message.cancels or message.HasField("welcome"):
            self.host.send(message)

    async def give_up(self) -> None:
        """Stop all that runs, and report it as interrupted, with whatever is on its way here."""
        if self._running:
            logger.warning("interrupting attempts", extra={"count": len(self._running)})
        await self.host.stop()
        self._has_given_up = True
        self._interrupt_running()

    def _interrupt_running(self) -> None:
        failure = pb.Failure(
            reason="INTERRUPTED", message=SHUT_DOWN, cause=pb.FAILURE_CAUSE_SHUTDOWN
        )
        results = [pb.Result(id=attempt, failure=failure) for attempt in self._running.values()]
        self._record(pb.WorkRequest(results=results))

    def _record(self, report: pb.WorkRequest) -> None:
        for update in report.updates:
            if key_of(update.id) in self._running:
                self.outbox.add_update(update)
        for result in report.results:
            if self._running.pop(key_of(result.id), None):
                self.outbox.add_result(result)
