"""The calls of workers, and about them."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator
from functools import partial

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.api.auth.caller import Caller
from dagwire_server.api.rpc import fields
from dagwire_server.api.rpc.paging import append_to, fill_page
from dagwire_server.base.errors import InvalidRequestError, UnavailableError, WrongStateError
from dagwire_server.base.limits import WORKER_CAPACITY, WORKER_TYPES
from dagwire_server.base.values import quote
from dagwire_server.runtime.engine import Engine
from dagwire_server.runtime.workers.messages import Presence
from dagwire_server.runtime.workers.session import Session


class WorkerCalls:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._engine = engine

    async def work(
        self, requests: AsyncIterator[pb.WorkRequest]
    ) -> AsyncGenerator[pb.WorkResponse]:
        requests = aiter(requests)
        first = await anext(requests, pb.WorkRequest())
        _check_hello(first)
        session = await self._engine.greet(first.hello)
        listener = asyncio.create_task(_listen(session, first, requests))
        try:
            async with contextlib.aclosing(session.responses()) as responses:
                async for response in responses:
                    yield response
        finally:
            listener.cancel()
            self._engine.connections.close(session, UnavailableError("the stream has ended"))

    async def list_workers(self, request: pb.ListWorkersRequest) -> pb.ListWorkersResponse:
        workers = [_worker(*each) for each in self._engine.leases.workers()]
        workers.sort(key=lambda worker: (worker.name, worker.worker_id))
        response = pb.ListWorkersResponse()
        add = partial(append_to, response.workers)
        response.next_page_token = fill_page(workers, add, request.page_token)
        return response

    async def delete_node_type(
        self, request: pb.DeleteNodeTypeRequest
    ) -> pb.DeleteNodeTypeResponse:
        name = fields.required(request.name, "name")
        if not self._engine.leases.pool(name).is_absent:
            raise WrongStateError(f"a worker still serves the type {quote(name)}")
        await self._engine.worker_types.delete(name, fields.request_id(request))
        return pb.DeleteNodeTypeResponse()


async def _listen(
    session: Session, first: pb.WorkRequest, requests: AsyncIterator[pb.WorkRequest]
) -> None:
    try:
        session.hear(first)
        async for request in requests:
            if request.HasField("hello"):
                raise InvalidRequestError("a stream has only one hello")
            session.hear(request)
        raise UnavailableError("the worker has closed its side of the stream")
    except Exception as error:
        session.close(error)


def _check_hello(request: pb.WorkRequest) -> None:
    if not request.HasField("hello"):
        raise InvalidRequestError("a worker's first message must have a hello")
    hello = request.hello
    fields.name(fields.required(hello.worker_id, "worker_id"), "worker_id")
    fields.name(hello.name, "name")
    names = [
        fields.name(fields.required(t.name, "a type's name"), "a type's name") for t in hello.types
    ]
    if len(set(names)) < len(names):
        raise InvalidRequestError("a type is announced twice")
    if (held := len(hello.held)) > (most := 2 * WORKER_CAPACITY):
        raise InvalidRequestError(f"held has {held:,} attempts, over the limit of {most:,}")
    for what, count, most in (
        ("capacity", hello.capacity, WORKER_CAPACITY),
        ("the number of types", len(names), WORKER_TYPES),
    ):
        if not 1 <= count <= most:
            raise InvalidRequestError(f"{what} is {count:,}, and must be from 1 to {most:,}")


def _worker(presence: Presence, connected: bool) -> pb.Worker:
    return pb.Worker(
        worker_id=presence.stream.worker_id,
        name=presence.name,
        types=presence.types,
        capacity=presence.capacity,
        running=presence.running,
        connected=connected,
        draining=presence.draining,
    )
