"""Forwards a command to the replica that owns its run."""

import asyncio
import itertools
import logging
from collections.abc import Callable

import msgspec

from dagwire.v1 import events_pb2
from dagwire_server.base import errors
from dagwire_server.base.errors import RefusedError, UnavailableError
from dagwire_server.base.values import encode
from dagwire_server.core.commands import Request
from dagwire_server.core.transitions import RunStatus
from dagwire_server.graph.faults import Fault, InvalidGraphError
from dagwire_server.runtime.cluster.run_cache import OwnedElsewhereError
from dagwire_server.runtime.cluster.transport import PeerTransport
from dagwire_server.runtime.runs.command_router import CommandRouter
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.store.errors import StoreError
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.log import Store

logger = logging.getLogger(__name__)

_OWNERS_TRIED = 3
_ANSWER_SECONDS = 10
_read_command: Callable[[bytes], Request] = msgspec.json.Decoder(Request).decode


class Forwarded(msgspec.Struct):
    number: int
    command: bytes
    """It is JSON, since MessagePack has no large integers."""
    idempotency: IdempotencyRecord


class Answered(msgspec.Struct):
    number: int
    status: int = 0
    refusal: str = ""
    """The name of its class."""
    message: str = ""
    faults: tuple[Fault, ...] = ()

    def result(self) -> RunStatus:
        if self.faults:
            raise InvalidGraphError(*self.faults)
        if self.refusal == OwnedElsewhereError.__name__:
            raise OwnedElsewhereError(0)
        if self.refusal:
            raise getattr(errors, self.refusal, UnavailableError)(self.message)
        return events_pb2.RunStatus.ValueType(self.status)


class ClusterCommandRouter(CommandRouter):
    def __init__(self, store: Store, run_cache: RunCache, transport: PeerTransport) -> None:
        super().__init__(store, run_cache)
        self._transport = transport
        self._numbers = itertools.count()
        self._awaited: dict[int, tuple[int, asyncio.Future[Answered]]] = {}
        self._serving: set[asyncio.Task[None]] = set()

    async def send(self, command: Request, idempotency: IdempotencyRecord) -> RunStatus:
        for _ in range(_OWNERS_TRIED):
            try:
                try:
                    return await super().send(command, idempotency)
                except OwnedElsewhereError as elsewhere:
                    return await self._forward(elsewhere.owner, command, idempotency)
            except OwnedElsewhereError:
                continue
        raise UnavailableError("the run is moving between replicas")

    def give_up_on(self, replicas: set[int] | None) -> None:
        """Wait no longer for answers from these or, with None, from any."""
        for number, (owner, _) in [*self._awaited.items()]:
            if replicas is None or owner in replicas:
                self.on_answered(owner, _refusal(number, UnavailableError("a replica has gone")))

    async def _forward(
        self, owner: int, command: Request, idempotency: IdempotencyRecord
    ) -> RunStatus:
        number = next(self._numbers)
        answer: asyncio.Future[Answered] = asyncio.get_running_loop().create_future()
        self._awaited[number] = owner, answer
        try:
            self._transport.send(owner, Forwarded(number, encode(command), idempotency))
            return (await asyncio.wait_for(answer, _ANSWER_SECONDS)).result()
        except TimeoutError:
            raise UnavailableError("the replica that has the run does not answer") from None
        finally:
            del self._awaited[number]

    def on_forwarded(self, sender: int, forwarded: Forwarded) -> None:
        self._serving.add(task := asyncio.create_task(self._serve(sender, forwarded)))
        task.add_done_callback(self._serving.discard)

    async def _serve(self, sender: int, forwarded: Forwarded) -> None:
        try:
            status = await super().send(_read_command(forwarded.command), forwarded.idempotency)
            answer = Answered(forwarded.number, status)
        except Exception as error:
            if not isinstance(error, (RefusedError, StoreError, OwnedElsewhereError)):
                logger.exception("a forwarded request hit a bug")
            answer = _refusal(forwarded.number, error)
        self._transport.send(sender, answer)

    def on_answered(self, _sender: int, answered: Answered) -> None:
        if (awaited := self._awaited.get(answered.number)) and not awaited[1].done():
            awaited[1].set_result(answered)


def _refusal(number: int, error: Exception) -> Answered:
    return Answered(number, 0, type(error).__name__, str(error), getattr(error, "faults", ()))
