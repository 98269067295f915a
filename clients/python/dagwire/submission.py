"""Calls that hand the server a graph. A refusal has every fault, however many there are."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from dagwire import decoding, encoding
from dagwire.connection import Connection
from dagwire.errors import InvalidGraphError
from dagwire.results import Run, Validation
from dagwire.v1 import engine_pb2 as pb
from dagwire.values import value_of


async def submit(
    connection: Connection,
    plan: dict[str, Any],
    request_id: str | None,
    dry_run: encoding.DryRun,
    *,
    wait: bool,
) -> Run:
    request = pb.SubmitGraphRequest(
        wait=wait, request_id=request_id or "", dry_run=encoding.dry_run(dry_run), **plan
    )
    # Validation only misses absent input if it is told that there is none.
    async with with_all_faults(connection, {"input_json": "{}", **plan}):
        response = await connection.change((await connection.engine()).SubmitGraph, request)
    return decoding.run(response, await value_of(connection, response.run_id, response))


async def validate(connection: Connection, plan: dict[str, Any]) -> Validation:
    engine = await connection.engine()
    pages = connection.pages(engine.ValidateGraph, pb.ValidateGraphRequest(**plan))
    return decoding.validation([page async for page in pages])


@asynccontextmanager
async def with_all_faults(connection: Connection, plan: dict[str, Any]) -> AsyncIterator[None]:
    """Fetch the faults of `plan` that a refusal's status had no room for."""
    try:
        yield
    except InvalidGraphError as error:
        if error.complete:
            raise
        validation = await validate(connection, plan)
        raise InvalidGraphError(validation.faults or error.faults) from None
