"""A host runs a worker's handlers. It takes WorkResponses and gives WorkRequests."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from dagwire.execution.errors import SetupError
from dagwire.execution.registry import Registry
from dagwire.execution.values import Json, encode
from dagwire.v1 import worker_pb2 as pb

SHUT_DOWN = "the worker stopped before the attempt ended"
UNWIND_SECONDS = 3
"""How long handlers have to return, once their host is told to stop."""

type OnReport = Callable[[pb.WorkRequest], object]


class Host(Protocol):
    @property
    def isolates(self) -> bool:
        """Whether it can give an attempt a process of its own."""

    @property
    def ended(self) -> asyncio.Future[SetupError]:
        """Says how it died, once all of its reports have been delivered."""

    async def start(self, announced: list[pb.ServedType] | None = None) -> list[pb.ServedType]:
        """Give the types that it serves, which must be any `announced`. Raises `SetupError`."""

    def send(self, order: pb.WorkResponse) -> None: ...

    async def stop(self) -> None:
        """Stop the handlers, and wait for them for up to `UNWIND_SECONDS`."""


type HostFactory = Callable[[OnReport], Host]


def key_of(attempt: pb.AttemptId) -> bytes:
    return attempt.SerializeToString()


def served_types(registry: Registry) -> list[pb.ServedType]:
    return [
        pb.ServedType(
            name=definition.name,
            description=definition.description,
            params_schema_json=_schema_text(definition.params_schema),
            output_schema_json=_schema_text(definition.output_schema),
            idempotent=definition.idempotent,
            code_version=definition.code_version,
        )
        for definition in registry.handlers.values()
    ]


def _schema_text(schema: Json) -> str:
    return "" if schema is None else encode(schema).decode()
