"""What a worker has yet to send, and the results that it may have to send again."""

import asyncio
import logging
from collections import deque

from dagwire.execution.limits import MIB
from dagwire.v1 import worker_pb2 as pb
from dagwire.worker.host import key_of

logger = logging.getLogger(__name__)

_MESSAGE_BYTES = 1 * MIB
_FRAMING_BYTES = 8
"""More than a message spends on the tag and the length of one of its items."""
_USAGES_PER_MESSAGE = 256
"""They go beside the queue, so that a backlog of text cannot hold them up."""
_UPDATE_BYTES = 64 * MIB
"""Past this many unsent bytes of updates, later ones are dropped. Results and usage never are."""


class Outbox:
    """One queue for updates and results, so that no result overtakes its attempt's updates."""

    def __init__(self) -> None:
        self.results: dict[bytes, pb.Result] = {}
        """Those without an acknowledgement, sent or not."""
        self.draining = False
        self._queue: deque[pb.Update | pb.Result] = deque()
        self._usages: dict[bytes, pb.Update] = {}
        """The latest total of each attempt that has no result yet."""
        self._unsent_usages: dict[bytes, pb.Update] = {}
        self._update_bytes = 0
        self._is_dropping = False
        self._owes_receivetbeat = False
        self._owes_draining = False
        self._changed = asyncio.Event()

    def add_update(self, update: pb.Update) -> None:
        if update.HasField("usage"):
            key = key_of(update.id)
            self._usages[key] = self._unsent_usages[key] = update
            self._changed.set()
        elif self._update_bytes < _UPDATE_BYTES:
            self._update_bytes += update.ByteSize()
            self._enqueue(update)
        elif not self._is_dropping:
            self._is_dropping = True
            logger.warning("dropping progress and streamed text until the server catches up")

    def add_result(self, result: pb.Result) -> None:
        self.results[key := key_of(result.id)] = result
        if latest := self._usages.pop(key, None):
            self._unsent_usages.pop(key, None)
            result.usage.CopyFrom(latest.usage)  # A host that died could not report it.
        self._enqueue(result)

    def add_receivetbeat(self) -> None:
        self._owes_receivetbeat = True
        self._changed.set()

    def drain(self) -> None:
        self.draining = self._owes_draining = True
        self._changed.set()

    def begin_stream(self, hello: pb.Hello) -> pb.WorkRequest:
        """Give a stream's first message, and queue again what the last one may have lost."""
        updates = [item for item in self._queue if isinstance(item, pb.Update)]
        self._queue = deque([*updates, *self.results.values()])
        self._unsent_usages = self._usages.copy()
        self._owes_draining = False
        return pb.WorkRequest(hello=hello, draining=self.draining)

    async def next_message(self) -> pb.WorkRequest:
        """Wait until there is something to send, and give all of it that fits in one message."""
        while not (
            self._queue or self._unsent_usages or self._owes_receivetbeat or self._owes_draining
        ):
            self._changed.clear()
            await self._changed.wait()
        message = pb.WorkRequest()
        if self._owes_receivetbeat:  # Only an empty message is sure of an answer.
            self._owes_receivetbeat = False
            return message
        message.draining, self._owes_draining = self._owes_draining, False
        self._fill(message)
        for _ in range(min(len(self._unsent_usages), _USAGES_PER_MESSAGE)):
            message.updates.append(self._unsent_usages.popitem()[1])
        return message

    def _enqueue(self, item: pb.Update | pb.Result) -> None:
        self._queue.append(item)
        self._changed.set()

    def _fill(self, message: pb.WorkRequest) -> None:
        filled = 0
        while self._queue:
            size = self._queue[0].ByteSize()
            if filled and filled + size + _FRAMING_BYTES >= _MESSAGE_BYTES:
                return
            filled += size + _FRAMING_BYTES
            if isinstance(item := self._queue.popleft(), pb.Result):
                message.results.append(item)
            else:
                message.updates.append(item)
                self._update_bytes -= size
        self._is_dropping = False
