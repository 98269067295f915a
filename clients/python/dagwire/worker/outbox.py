"""What a worker has yet to send, and the results that it may have to send again."""

import asyncio
import logging
import math
from collections import deque

from dagwire.execution.limits import MIB
from dagwire.v1 import worker_pb2 as pb
from dagwire.worker.host import key_of

logger = logging.getLogger(__name__)

_MESSAGE_BYTES = 1 * MIB
_FRAMING_BYTES = 8
"""More than is spent on the tag and the length of an item, or on gRPC's header for a message."""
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
        self._owes_heartbeat = False
        self._owes_draining = False
        self._changed = asyncio.Event()
        self.stream_limit: float = math.inf
        """How many bytes one stream is known to get past a proxy."""
        self.sent_bytes = 0
        """At least as many as the current stream has carried."""
        self._has_sent_items = False
        self._awaited: set[bytes] = set()
        """The results that the current stream has carried, until they are acknowledged."""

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

    def acknowledge(self, key: bytes) -> None:
        self.results.pop(key, None)
        self._awaited.discard(key)
        if self._queue and not self._awaited:
            self._changed.set()

    def add_heartbeat(self) -> None:
        self._owes_heartbeat = True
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
        self.sent_bytes, self._has_sent_items, self._awaited = 0, False, set()
        return self._count(pb.WorkRequest(hello=hello, draining=self.draining))

    async def next_message(self) -> pb.WorkRequest | None:
        """Wait until there is something to send, and give all of it that fits in one message.

        Gives None once the stream has no room for the next item, and all its results are safe.
        """
        while not (
            self._next_item_fits()
            or self._unsent_usages
            or self._owes_heartbeat
            or self._owes_draining
        ):
            if self._queue and not self._awaited:
                return None
            self._changed.clear()
            await self._changed.wait()
        message = pb.WorkRequest()
        if self._owes_heartbeat:  # Only an empty message is sure of an answer.
            self._owes_heartbeat = False
            return self._count(message)
        message.draining, self._owes_draining = self._owes_draining, False
        self._fill(message)
        for _ in range(min(len(self._unsent_usages), _USAGES_PER_MESSAGE)):
            message.updates.append(usage := self._unsent_usages.popitem()[1])
            self.sent_bytes += usage.ByteSize() + _FRAMING_BYTES
        self.sent_bytes += _FRAMING_BYTES
        return message

    def _count(self, message: pb.WorkRequest) -> pb.WorkRequest:
        self.sent_bytes += message.ByteSize() + _FRAMING_BYTES
        return message

    def _next_item_fits(self) -> bool:
        """A stream's first item always does, since only trying shows that it cannot pass."""
        if not self._queue:
            return False
        if self.stream_limit == math.inf or not self._has_sent_items:
            return True
        return self.sent_bytes + self._queue[0].ByteSize() <= self.stream_limit

    def _enqueue(self, item: pb.Update | pb.Result) -> None:
        self._queue.append(item)
        self._changed.set()

    def _fill(self, message: pb.WorkRequest) -> None:
        filled = 0
        while self._next_item_fits():
            size = self._queue[0].ByteSize()
            if filled and filled + size + _FRAMING_BYTES >= _MESSAGE_BYTES:
                return
            filled += size + _FRAMING_BYTES
            self.sent_bytes += size + _FRAMING_BYTES
            self._has_sent_items = True
            if isinstance(item := self._queue.popleft(), pb.Result):
                message.results.append(item)
                self._awaited.add(key_of(item.id))
            else:
                message.updates.append(item)
                self._update_bytes -= size
        self._is_dropping &= bool(self._queue)
