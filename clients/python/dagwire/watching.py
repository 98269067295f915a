"""A watch: a cursor over the server's log that keeps its place across connections."""

from collections.abc import AsyncGenerator, Iterable, Mapping
from contextlib import aclosing

from dagwire.connection import Connection
from dagwire.errors import InvalidRequestError
from dagwire.events import Event, EventBatch
from dagwire.outputs import read_output
from dagwire.v1 import engine_pb2 as pb
from dagwire.v1.events_pb2 import WorkflowEvent

_KINDS_WITH_OUTPUT = frozenset(
    field.name
    for field in WorkflowEvent.DESCRIPTOR.fields
    if field.message_type and "stored_output" in field.message_type.fields_by_name
)


def watch_request(
    run_id: str | None,
    after: int,
    kinds: Iterable[str],
    name: str,
    labels: Mapping[str, str] | None,
    from_start: bool,
    resume_token: str,
) -> pb.WatchEventsRequest:
    if run_id == "":
        # On the wire it means all runs, which a caller with an unset variable does not want.
        raise InvalidRequestError("the run id is empty", "INVALID_REQUEST")
    return pb.WatchEventsRequest(
        run_id=run_id or "",
        after_sequence=after,
        kinds=[kinds] if isinstance(kinds, str) else kinds,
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
                kind = raw.WhichOneof("kind") or "unknown"
                large_output = b""
                if kind in _KINDS_WITH_OUTPUT and getattr(raw, kind).HasField("stored_output"):
                    value_id = getattr(raw, kind).stored_output.value_id
                    large_output = await read_output(connection, raw.run_id, value_id=value_id)
                events.append(Event(raw, kind, large_output))

            if response.resume_token:
                request.resume_token, request.from_start = response.resume_token, False
            elif events:
                request.after_sequence = events[-1].sequence
            else:
                continue
            yield EventBatch(events, response.resume_token)
