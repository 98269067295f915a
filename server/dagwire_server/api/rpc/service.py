"""Every RPC, apart from any transport, behind the one check of who may call it."""

import re
from collections.abc import AsyncIterator, Callable
from typing import Any

from grpc_health.v1 import health
from grpc_reflection.v1alpha import reflection, reflection_pb2

from dagwire.v1 import blobs_pb2, engine_pb2, worker_pb2
from dagwire_server.api.auth.caller import Caller
from dagwire_server.api.auth.roles import check_role, only_starts
from dagwire_server.api.auth.token_cache import CachedToken, TokenCache
from dagwire_server.api.buffers.requests import RequestBuffers
from dagwire_server.api.buffers.responses import ResponseBuffers
from dagwire_server.api.buffers.transfers import TransferBuffers
from dagwire_server.api.namespaces import EngineProvider
from dagwire_server.api.rpc.blobs import BlobCalls
from dagwire_server.api.rpc.control import ControlCalls
from dagwire_server.api.rpc.reading import ReadingCalls
from dagwire_server.api.rpc.starters import confine, starter_of
from dagwire_server.api.rpc.submission import StartingCalls
from dagwire_server.api.rpc.templates import TemplateCalls
from dagwire_server.api.rpc.tokens import TokenCalls
from dagwire_server.api.rpc.workers import WorkerCalls
from dagwire_server.base import logs
from dagwire_server.base.errors import StartupError, UnavailableError
from dagwire_server.base.limits import Limits
from dagwire_server.store.errors import StoreError

SERVICES = (
    engine_pb2.DESCRIPTOR.services_by_name["EngineService"],
    worker_pb2.DESCRIPTOR.services_by_name["WorkerService"],
    blobs_pb2.DESCRIPTOR.services_by_name["BlobService"],
)
_DESCRIBED = (*SERVICES, reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"])
RPCS: dict[str, Any] = {rpc.name: rpc for each in _DESCRIBED for rpc in each.methods}
_GROUPS = (StartingCalls, ReadingCalls, ControlCalls, TemplateCalls, WorkerCalls)


class Service:
    def __init__(self, namespaces: EngineProvider, token_cache: TokenCache, limits: Limits) -> None:
        self.namespaces = namespaces
        self.requests = RequestBuffers(namespaces.memory, limits)
        self.responses = ResponseBuffers(namespaces.memory)
        self._transfers = TransferBuffers(namespaces.memory, limits)
        self._token_cache = token_cache

    async def bind(self, authorization: str, rpc: str) -> Callable[[Any], Any]:
        """The method that serves an RPC for the caller with this header. Raises RefusedError.

        It takes the request, and gives an awaitable of the response or, for a stream, an
        asynchronous generator. WatchEvents gives its responses serialised.
        """
        scheme, _, secret = authorization.partition(" ")
        cached = await self._token_cache.find(secret if scheme.lower() == "bearer" else "")
        logs.NAMESPACE.set(cached.token.namespace)
        if rpc not in cached.methods:
            check_role(cached.token, rpc)
            cached.methods[rpc] = await self._method(cached, secret, rpc)
        return cached.methods[rpc]

    async def _method(self, cached: CachedToken, secret: str, rpc: str) -> Any:
        """Each RPC is served by the method of its name, in snake case, of one of the groups."""
        name = re.sub(r"\B(?=[A-Z])", "_", rpc).lower()
        if hasattr(TokenCalls, name):
            # These need no engine, and a token that revokes itself still gets its answer.
            method = getattr(
                TokenCalls(self._token_cache, self.namespaces, cached.token, secret), name
            )
            return cached.revocation.admit(method) if cached.revocation else method
        if rpc == "ServerReflectionInfo":
            method = _reflect
        else:
            token = cached.token
            caller = Caller(token.name, token.namespace, starter_of(token), only_starts(token, rpc))
            try:
                engine = await self.namespaces.engine(caller.namespace)
            except (StartupError, StoreError) as error:
                message = f"the namespace {caller.namespace} cannot be opened: see the server's log"
                raise UnavailableError(message) from error
            if hasattr(BlobCalls, name):
                method = getattr(BlobCalls(engine, caller, self._transfers), name)
            else:
                (group,) = (group for group in _GROUPS if hasattr(group, name))
                method = getattr(group(engine, caller), name)
            if caller.only_starts:
                method = confine(RPCS[rpc], method, engine, caller)
        return cached.revocation.guard(RPCS[rpc], method) if cached.revocation else method


def _reflect(requests: AsyncIterator[Any]) -> Any:
    names = [*(described.full_name for described in _DESCRIBED), health.SERVICE_NAME]
    return reflection.aio.ReflectionServicer(names).ServerReflectionInfo(requests, None)
