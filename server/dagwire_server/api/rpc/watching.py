"""WatchEvents. Stored batches are sent as they are: joined, they are a serialised response."""

import contextlib
import time
from collections.abc import AsyncGenerator, Container

from dagwire.v1 import engine_pb2, events_pb2
from dagwire_server.api.rpc.paging import read_number
from dagwire_server.base.errors import CursorOutOfRangeError, InvalidRequestError
from dagwire_server.base.values import quote
from dagwire_server.runtime.engine import Engine
from dagwire_server.store.log import LogEntry

_KINDS = [field.name for field in events_pb2.WorkflowEvent.DESCRIPTOR.oneofs_by_name["kind"].fields]
_TOKEN_SECONDS = 20
"""How often a watch with no matching events gets a newer token, so that its own never expires."""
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
    async with contextlib.aclosing(engine.bus.follow_run(request.run_id, after)) as pages:
        async for entries in pages:
            if events := b"".join([_select(entry, after, kinds) for entry in entries]):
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
    last_sent = time.monotonic()
    async with contextlib.aclosing(engine.bus.feed.follow(after, horizon, name, labels)) as pages:
        async for entries, reach in pages:
            events = b"".join([_select(entry, 0, kinds) for entry in entries])
            if events or time.monotonic() > last_sent + _TOKEN_SECONDS:
                yield events + _token(reach, horizon)
                last_sent = time.monotonic()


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
