"""A watch: a cursor over the server's log that keeps its place across connections."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing

from dagwire.connection import Connection
from dagwire.encoding import one_or_several, run_filter
from dagwire.events import Event, EventBatch
from dagwire.literals import EventKind
from dagwire.v1 import engine_pb2 as pb
from dagwire.v1.events_pb2 import StoredValue, WorkflowEvent
from dagwire.values import stored_text

_STORED_FIELDS = {
    kind.name: [
        field.name
        for field in kind.message_type.fields
        if field.message_type is StoredValue.DESCRIPTOR and field.name != "stored_definition"
    ]
    for kind in WorkflowEvent.DESCRIPTOR.fields
    if kind.message_type
}
"""For each kind of event: the fields that can name a large value, other than the engine's own."""


def watch_request(
    run_id: str | None,
    after: int,
    kinds: Iterable[str],
    name: str,
    labels: Mapping[str, str] | None,
    from_start: bool,
    resume_token: str,
) -> pb.WatchEventsRequest:
    return pb.WatchEventsRequest(
        run_id=run_filter(run_id),
        after_sequence=after,
        kinds=one_or_several(kinds),
        name=name,
        labels=labels,
        from_start=from_start,
        resume_token=resume_token,
    )


async def event_batches(
    connection: Connection, request: pb.WatchEventsRequest
) -> AsyncGenerator[EventBatch]:
    engine = await connection.engine()
    async with aclosing(connection.stream(engine.WatchEvents, request)) as responses:
        async for response in responses:
            events = []
            for raw in response.events:
                kind: EventKind = raw.WhichOneof("kind") or "unknown"
                stored = {}
                for field in _STORED_FIELDS.get(kind, ()):
                    if (payload := getattr(raw, kind)).HasField(field):
                        stored[field] = await stored_text(connection, raw.run_id, payload, field)
                events.append(Event(raw, kind, stored or None))

            if response.resume_token:
                request.resume_token, request.from_start = response.resume_token, False
            elif events:
                request.after_sequence = events[-1].sequence
            else:
                continue
            yield EventBatch(events, response.resume_token)
