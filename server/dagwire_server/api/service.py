"""Every RPC, apart from any transport."""

import hmac
import re
from collections.abc import Callable
from typing import Any

from dagwire.v1 import engine_pb2, worker_pb2
from dagwire_server.api.caller import Caller
from dagwire_server.api.control import ControlCalls
from dagwire_server.api.reading import ReadingCalls
from dagwire_server.api.starting import StartingCalls
from dagwire_server.api.templates import TemplateCalls
from dagwire_server.api.workers import WorkerCalls
from dagwire_server.errors import UnauthenticatedError
from dagwire_server.runtime.engine import Engine
from dagwire_server.store.database import DEFAULT_NAMESPACE

SERVICES = (
    engine_pb2.DESCRIPTOR.services_by_name["EngineService"],
    worker_pb2.DESCRIPTOR.services_by_name["WorkerService"],
)
_GROUPS = (StartingCalls, ReadingCalls, ControlCalls, TemplateCalls, WorkerCalls)


class Service:
    def __init__(self, engine: Engine, token: str) -> None:
        self.engine = engine
        self._token = token
        # Each RPC is served by the method of its name, in snake case, of one of the groups.
        groups = [calls(engine, Caller("", DEFAULT_NAMESPACE)) for calls in _GROUPS]
        self.methods: dict[str, Any] = {}
        for rpc in (rpc for described in SERVICES for rpc in described.methods):
            name = re.sub(r"\B(?=[A-Z])", "_", rpc.name).lower()
            found = (getattr(group, name) for group in groups if hasattr(group, name))
            self.methods[rpc.name] = next(found, None)

    async def bind(self, authorization: str, rpc: str) -> Callable[[Any], Any]:
        """The method that serves an RPC for the caller with this header. Raises RefusedError.

        It takes the request, and gives an awaitable of the response or, for a stream, an
        asynchronous generator. WatchEvents gives its responses serialised.
        """
        if not hmac.compare_digest(authorization.encode(), f"Bearer {self._token}".encode()):
            raise UnauthenticatedError("the token is missing or wrong")
        method: Callable[[Any], Any] = self.methods[rpc]
        return method
