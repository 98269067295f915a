"""WatchEvents. Stored batches are sent as they are: joined, they are a serialised response."""

import asyncio
import time
from collections.abc import AsyncGenerator, Container
from typing import Self

from dagwire.v1 import engine_pb2, events_pb2
from dagwire_server.api.rpc.paging import read_number
from dagwire_server.base.errors import CursorOutOfRangeError, InvalidRequestError
from dagwire_server.base.values import quote
from dagwire_server.runtime.engine import Engine
from dagwire_server.store.log import LogEntry

_KINDS = [field.name for field in events_pb2.WorkflowEvent.DESCRIPTOR.oneofs_by_name["kind"].fields]
_ALL_RUNS_FIELDS = ("resume_token", "from_start", "name", "labels")


def watch(engine: Engine, request: engine_pb2.WatchEventsRequest) -> AsyncGenerator[bytes]:
    for kind in request.kinds:
        if kind not in _KINDS:
            raise InvalidRequestError(f"unknown kind {quote(kind)} (kinds: {', '.join(_KINDS)})")
    if not request.run_id:
        if request.after_sequence:
            raise InvalidRequestError("after_sequence needs a run_id; all runs use resume_token")
        return _watch_all(engine, request)
    for field in _ALL_RUNS_FIELDS:
        if getattr(request, field):
            raise InvalidRequestError(f"{field} is for watching all runs: leave out run_id")
    return _watch_run(engine, request)


async def _watch_run(
    engine: Engine, request: engine_pb2.WatchEventsRequest
) -> AsyncGenerator[bytes]:
    after, kinds = request.after_sequence, set(request.kinds)
    async with _Pages(engine, engine.bus.follow_run(request.run_id, after)) as pages:
        async for entries in pages:
            events = b"".join([_select(entry, after, kinds) for entry in entries or ()])
            if pages.should_send(events):
                yield events


async def _watch_all(
    engine: Engine, request: engine_pb2.WatchEventsRequest
) -> AsyncGenerator[bytes]:
    name, labels, kinds = request.name, dict(request.labels), set(request.kinds)
    if request.resume_token:
        position, _, expired = request.resume_token.partition(".")
        after, horizon = (read_number(part, "resume_token") for part in (position, expired))
        if after > await engine.store.head():
            raise CursorOutOfRangeError("resume_token is past the end of this store's log")
    else:
        after = 0 if request.from_start else await engine.store.head()
        horizon = await engine.store.horizon()
    yield _token(after, horizon)
    async with _Pages(engine, engine.bus.feed.follow(after, horizon, name, labels)) as pages:
        async for page in pages:
            # A heartbeat has the newest token, so that a watch with no events does not expire.
            entries, after = page or ([], after)
            events = b"".join([_select(entry, 0, kinds) for entry in entries])
            if pages.should_send(events):
                yield events + _token(after, horizon)


class _Pages[Page]:
    """A cursor's pages, with None among them whenever a heartbeat is due.

    Proxies end a response that is silent for long, commonly after a minute.
    """

    def __init__(self, engine: Engine, pages: AsyncGenerator[Page]) -> None:
        self._pages = pages
        self._interval = engine.limits.watch_heartbeat_ms / 1000
        self._due = time.monotonic() + self._interval
        self._reading: asyncio.Task[Page | None] | None = None

    def should_send(self, events: bytes) -> bool:
        """The caller sends a response if so, which puts off the next heartbeat."""
        now = time.monotonic()
        if sends := bool(events) or now >= self._due:
            self._due = now + self._interval
        return sends

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Page | None:
        # The read is a task, since a timeout around it would close the cursor.
        self._reading = self._reading or asyncio.create_task(self._read(), eager_start=True)
        if not self._reading.done():
            await asyncio.wait([self._reading], timeout=self._due - time.monotonic())
        if not self._reading.done():
            return None
        read, self._reading = self._reading, None
        if (page := read.result()) is None:
            raise StopAsyncIteration
        return page

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._reading:
            self._reading.cancel()
            await asyncio.gather(self._reading, return_exceptions=True)
        await self._pages.aclose()

    async def _read(self) -> Page | None:
        return await anext(self._pages, None)


def _select(entry: LogEntry, after: int, kinds: Container[str | None]) -> bytes:
    if entry.first_sequence > after and not kinds:
        return entry.events
    wanted = (
        event
        for event in events_pb2.EventBatch.FromString(entry.events).events
        if event.sequence > after and (not kinds or event.WhichOneof("kind") in kinds)
    )
    return events_pb2.EventBatch(events=wanted).SerializeToString()


def _token(position: int, horizon: int) -> bytes:
    return engine_pb2.WatchEventsResponse(resume_token=f"{position}.{horizon}").SerializeToString()
