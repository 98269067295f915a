"""One worker's stream: what the worker holds, and what has yet to be sent to it."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import AsyncGenerator, Callable

import msgspec

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base.limits import ID_CHARS, PAGE_BYTES, UNCLAIMED_UPDATE_BYTES
from dagwire_server.runtime.clock import Clock
from dagwire_server.runtime.workers.messages import (
    AttemptKey,
    AttemptOwner,
    Presence,
    Stream,
)

_ENTRY_BYTES = 128


class _Held(msgspec.Struct):
    owner: AttemptOwner | None = None
    """The server that last claimed it."""
    claim_time: float = -math.inf
    result: pb.Result | None = None
    is_cancelled: bool = False
    usage: pb.Update | None = None
    """The latest total, which each claim is told again."""
    backlog: list[pb.Update] = []
    backlog_bytes: int = 0


class Session:
    def __init__(
        self, hello: pb.Hello, clock: Clock, on_capacity: Callable[[Session], None]
    ) -> None:
        self.stream = Stream(hello.worker_id, hello.connection)
        self.name, self.capacity = hello.name, hello.capacity
        self.types = {served.name: served.code_version[:ID_CHARS] for served in hello.types}
        """The version of each one's code."""
        self._isolates = hello.isolates
        self.held = {AttemptKey.of(attempt): _Held() for attempt in hello.held}
        self.running = len(self.held)
        """How many of those have no result yet."""
        self._reserved: Counter[AttemptOwner] = Counter()
        """The slots of attempts whose start is being committed."""
        self.draining = False
        self.silent_ms: float = 0
        self.is_overdue = False
        """It has missed a heartbeat, so it is given nothing new."""
        self._clock = clock
        self._is_detached = False
        self._on_capacity = on_capacity
        self._missing: dict[AttemptKey, AttemptOwner] = {}
        """Claimed attempts that the worker does not seem to have, with their owners."""
        self._outbox: deque[pb.WorkResponse] = deque()
        self._last_bytes = 0
        self._to_send = asyncio.Event()
        self._error: Exception | None = None

    @property
    def free(self) -> int:
        if self.draining or self.is_overdue:
            return 0
        return max(self.capacity - self.running - self._reserved.total(), 0)

    def presence(self) -> Presence:
        load = self.capacity, self.running, self.draining, self.silent_ms
        return Presence(self.stream, self.name, [*self.types], *load, self._isolates, self.types)

    def welcome(self, terms: pb.Welcome) -> None:
        self._response(0).welcome.CopyFrom(terms)

    def hear(self, request: pb.WorkRequest) -> None:
        was_overdue, self.is_overdue, self.silent_ms = self.is_overdue, False, 0
        self.draining |= request.draining
        # Only a stream that is alive can show that the worker has not taken them elsewhere.
        missing, self._missing = self._missing, {}
        for update in request.updates:
            self._hear_update(AttemptKey.of(update.id), update)
        for result in request.results:
            self._hear_result(AttemptKey.of(result.id), result)
        for key, owner in missing.items():
            owner.on_result(self.stream.worker_id, key, None)
        if not (request.results or request.updates):
            self._response(0)
        if request.results or was_overdue:
            self._on_capacity(self)

    def count_silence(self, passed_ms: float, overdue_ms: float) -> None:
        self.silent_ms += passed_ms
        self.is_overdue = self.silent_ms > overdue_ms

    def reserve(self, owner: AttemptOwner, count: int) -> None:
        self._reserved[owner] += count

    def release(self, owner: AttemptOwner, count: int) -> None:
        self._unreserve(owner, count)
        if not self._is_detached:
            self._on_capacity(self)

    def assign(self, owner: AttemptOwner, key: AttemptKey, assignment: pb.Assignment) -> None:
        self._unreserve(owner, 1)
        if self._is_detached or self.running >= self.capacity or key in self._missing:
            owner.on_result(self.stream.worker_id, key, None)
            return
        self.held[key] = _Held(owner, self._clock.monotonic())
        self.running += 1
        self._response(assignment.ByteSize()).assignments.append(assignment)

    def claim(
        self, owner: AttemptOwner, keys: list[AttemptKey], unwanted: list[AttemptKey]
    ) -> None:
        for key in keys:
            self._claim(owner, key)
        for key in unwanted:
            if key in self.held:
                self.settle(key, refused=True)

    def settle(self, key: AttemptKey, *, refused: bool) -> None:
        self._missing.pop(key, None)
        if not (held := self.held.get(key)):
            return
        if held.result is not None:
            del self.held[key]
            self._acknowledge(key, refused=refused)
        elif not held.is_cancelled:
            held.is_cancelled = True
            key.write(self._response(_ENTRY_BYTES + len(key.node_id)).cancels.add())

    def unclaimed_since(self, time: float) -> list[AttemptKey]:
        held = self.held.items()
        return [key for key, each in held if each.claim_time < time and not each.is_cancelled]

    def detach(self) -> None:
        """The server no longer lists this stream, so it takes no more attempts."""
        self._is_detached = True

    def close(self, error: Exception) -> None:
        self._error = self._error or error
        self._to_send.set()

    async def responses(self) -> AsyncGenerator[pb.WorkResponse]:
        while True:
            self._to_send.clear()
            while self._outbox:
                yield self._outbox.popleft()
            if self._error:
                raise self._error
            if self.draining and not (self.held or self._reserved.total()):
                return
            await self._to_send.wait()

    def _claim(self, owner: AttemptOwner, key: AttemptKey) -> None:
        if not (held := self.held.get(key)):
            self._missing[key] = owner
            return
        held.owner, held.claim_time = owner, self._clock.monotonic()
        backlog, held.backlog, held.backlog_bytes = held.backlog, [], 0
        for update in [*backlog, held.usage] if held.usage else backlog:
            owner.on_update(self.stream.worker_id, key, update)
        if held.result is not None:
            owner.on_result(self.stream.worker_id, key, held.result)

    def _unreserve(self, owner: AttemptOwner, count: int) -> None:
        self._reserved[owner] = max(self._reserved[owner] - count, 0)
        if self.draining:
            self._to_send.set()

    def _hear_update(self, key: AttemptKey, update: pb.Update) -> None:
        is_usage = update.HasField("usage")
        if not (held := self.held.get(key)) or (held.is_cancelled and not is_usage):
            return
        if is_usage:  # It is copied, since a part of a message keeps the whole in memory.
            held.usage = pb.Update(usage=update.usage)
        if held.owner is not None:
            held.owner.on_update(self.stream.worker_id, key, update)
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
                held.owner.on_result(self.stream.worker_id, key, result)
            if held.is_cancelled:
                self.settle(key, refused=True)

    def _acknowledge(self, key: AttemptKey, *, refused: bool) -> None:
        response = self._response(_ENTRY_BYTES + len(key.node_id))
        key.write((acknowledgement := response.acknowledgements.add()).id)
        if refused:
            acknowledgement.refused = True

    def _response(self, size: int) -> pb.WorkResponse:
        """The response to which so many bytes can be added."""
        if not self._outbox or self._last_bytes + size > PAGE_BYTES:
            self._outbox.append(pb.WorkResponse())
            self._last_bytes = 0
            self._to_send.set()
        self._last_bytes += size
        return self._outbox[-1]
