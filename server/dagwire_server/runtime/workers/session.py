"""One worker's stream: what the worker holds, and what has yet to be sent to it."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable
from time import monotonic

import msgspec

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base.limits import ID_CHARS, PAGE_BYTES, UNCLAIMED_UPDATE_BYTES
from dagwire_server.runtime.cluster.transport import PeerTransport
from dagwire_server.runtime.workers.messages import (
    AttemptKey,
    Finished,
    Presence,
    Stream,
    Updated,
)

_ENTRY_BYTES = 128


class _Held(msgspec.Struct):
    owner: int | None = None
    """The replica that last claimed it."""
    claim_time: float = -math.inf
    result: pb.Result | None = None
    is_cancelled: bool = False
    usage: pb.Update | None = None
    """The latest total, which each claim is told again."""
    backlog: list[pb.Update] = []
    backlog_bytes: int = 0


class Session:
    def __init__(
        self, hello: pb.Hello, transport: PeerTransport, on_room: Callable[["Session"], None]
    ) -> None:
        self.stream = Stream(hello.worker_id, hello.connection)
        self.name, self.capacity = hello.name, hello.capacity
        self.types = {served.name: served.code_version[:ID_CHARS] for served in hello.types}
        """The version of each one's code."""
        self._isolates = hello.isolates
        self.held = {AttemptKey.of(attempt): _Held() for attempt in hello.held}
        self.running = len(self.held)
        """How many of those have no result yet."""
        self.lent: Counter[int] = Counter()
        """By replica, this one too: places for attempts whose start is being committed."""
        self.draining = False
        self.silent_ms: float = 0
        self.is_overdue = False
        """It has missed a heartbeat, so it is given nothing new."""
        self._transport = transport
        self._on_room = on_room
        self._doubted: dict[AttemptKey, int] = {}
        """Claimed attempts that the worker does not seem to have, with their owners."""
        self._outbox: deque[pb.WorkResponse] = deque()
        self._last_bytes = 0
        self._to_send = asyncio.Event()
        self._error: Exception | None = None

    @property
    def room(self) -> int:
        if self.draining or self.is_overdue:
            return 0
        return max(self.capacity - self.running - self.lent.total(), 0)

    def presence(self) -> Presence:
        load = self.capacity, self.running, self.draining, self.silent_ms
        return Presence(self.stream, self.name, [*self.types], *load, self._isolates, self.types)

    def welcome(self, terms: pb.Welcome) -> None:
        self._response(0).welcome.CopyFrom(terms)

    def hear(self, request: pb.WorkRequest) -> None:
        was_overdue, self.is_overdue, self.silent_ms = self.is_overdue, False, 0
        self.draining |= request.draining
        # Only a stream that is alive can show that the worker has not taken them elsewhere.
        doubted, self._doubted = self._doubted, {}
        for update in request.updates:
            self._hear_update(AttemptKey.of(update.id), update)
        for result in request.results:
            self._hear_result(AttemptKey.of(result.id), result)
        for key, owner in doubted.items():
            self._transport.send(owner, Finished(self.stream.worker_id, key, None))
        if not (request.results or request.updates):
            self._response(0)
        if request.results or was_overdue:
            self._on_room(self)

    def assign(self, owner: int, key: AttemptKey, assignment: pb.Assignment) -> bool:
        if self.running >= self.capacity or key in self._doubted:
            return False
        self.held[key] = _Held(owner, monotonic())
        self.running += 1
        self._response(assignment.ByteSize()).assignments.append(assignment)
        return True

    def claim(self, owner: int, key: AttemptKey) -> None:
        if not (held := self.held.get(key)):
            self._doubted[key] = owner
            return
        held.owner, held.claim_time = owner, monotonic()
        backlog, held.backlog, held.backlog_bytes = held.backlog, [], 0
        for update in [*backlog, held.usage] if held.usage else backlog:
            self._transport.send(owner, Updated(self.stream.worker_id, key, update))
        if held.result is not None:
            self._transport.send(owner, Finished(self.stream.worker_id, key, held.result))

    def settle(self, key: AttemptKey, *, refused: bool) -> None:
        self._doubted.pop(key, None)
        if not (held := self.held.get(key)):
            return
        if held.result is not None:
            del self.held[key]
            self._acknowledge(key, refused=refused)
        elif not held.is_cancelled:
            held.is_cancelled = True
            key.write(self._response(_ENTRY_BYTES + len(key.node_id)).cancels.add())

    def repay(self, replica: int, count: int) -> None:
        self.lent[replica] = max(self.lent[replica] - count, 0)
        if self.draining:
            self._to_send.set()

    def unclaimed_since(self, time: float) -> list[AttemptKey]:
        held = self.held.items()
        return [key for key, each in held if each.claim_time < time and not each.is_cancelled]

    def close(self, error: Exception) -> None:
        self._error = self._error or error
        self._to_send.set()

    async def responses(self) -> AsyncGenerator[pb.WorkResponse, None]:
        while True:
            self._to_send.clear()
            while self._outbox:
                yield self._outbox.popleft()
            if self._error:
                raise self._error
            if self.draining and not (self.held or self.lent.total()):
                return
            await self._to_send.wait()

    def _hear_update(self, key: AttemptKey, update: pb.Update) -> None:
        is_usage = update.HasField("usage")
        if not (held := self.held.get(key)) or (held.is_cancelled and not is_usage):
            return
        if is_usage:  # A copy, since a part of a message keeps all of it in memory.
            held.usage = pb.Update(usage=update.usage)
        if held.owner is not None:
            self._transport.send(held.owner, Updated(self.stream.worker_id, key, update))
        elif not is_usage and held.backlog_bytes < UNCLAIMED_UPDATE_BYTES:
            held.backlog.append(update)
            held.backlog_bytes += update.ByteSize()

    def _hear_result(self, key: AttemptKey, result: pb.Result) -> None:
        if not (held := self.held.get(key)):
            self._acknowledge(key, refused=True)
        elif held.result is None:
            held.result = result
            self.running -= 1
            if held.owner is not None:
                self._transport.send(held.owner, Finished(self.stream.worker_id, key, result))
            if held.is_cancelled:
                self.settle(key, refused=True)

    def _acknowledge(self, key: AttemptKey, *, refused: bool) -> None:
        response = self._response(_ENTRY_BYTES + len(key.node_id))
        key.write((acknowledgement := response.acknowledgements.add()).id)
        if refused:
            acknowledgement.refused = True

    def _response(self, size: int) -> pb.WorkResponse:
        """The one to add so many bytes to."""
        if not self._outbox or self._last_bytes + size > PAGE_BYTES:
            self._outbox.append(pb.WorkResponse())
            self._last_bytes = 0
            self._to_send.set()
        self._last_bytes += size
        return self._outbox[-1]
