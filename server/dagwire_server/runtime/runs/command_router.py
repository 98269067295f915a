"""The one door for commands. Each is applied by its run's owner, here or at another replica."""

import asyncio
import itertools
import logging
from collections.abc import Callable

import msgspec

from dagwire_server.base import errors
from dagwire_server.base.errors import RefusedError, UnavailableError
from dagwire_server.base.values import encode
from dagwire_server.core.commands import Request, Retry
from dagwire_server.core.transitions import RUN_ENDED, RunStatus
from dagwire_server.graph.faults import Fault, InvalidGraphError
from dagwire_server.runtime import clock
from dagwire_server.runtime.cluster.transport import PeerTransport
from dagwire_server.runtime.runs.idempotency import Claims, check_same
from dagwire_server.runtime.runs.run_cache import OwnedElsewhereError, RunCache
from dagwire_server.store.log import IdempotencyRecord, Store, StoreError

logger = logging.getLogger(__name__)

_OWNERS_TRIED = 3
_ANSWER_SECONDS = 10
_read_command: Callable[[bytes], Request] = msgspec.json.Decoder(Request).decode


class Forwarded(msgspec.Struct):
    number: int
    command: bytes
    """As JSON, since MessagePack has no large integers."""
    receipt: IdempotencyRecord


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
        return RunStatus(self.status)


class CommandRouter:
    def __init__(self, store: Store, run_cache: RunCache, transport: PeerTransport) -> None:
        self._store = store
        self._run_cache = run_cache
        self._transport = transport
        self._claims = Claims()
        self._numbers = itertools.count()
        self._awaited: dict[int, tuple[int, asyncio.Future[Answered]]] = {}
        self._serving: set[asyncio.Task[None]] = set()
        transport.on(Forwarded, self._on_forwarded)
        transport.on(Answered, self._on_answered)

    async def send(self, command: Request, receipt: IdempotencyRecord) -> RunStatus:
        """To the receipt's subject. Answers once the command is committed."""
        for _ in range(_OWNERS_TRIED):
            try:
                try:
                    return await self._apply(command, receipt)
                except OwnedElsewhereError as elsewhere:
                    return await self._forward(elsewhere.owner, command, receipt)
            except OwnedElsewhereError:
                continue
        raise UnavailableError("the run is moving between replicas")

    def give_up_on(self, replicas: set[int] | None) -> None:
        """Wait no longer for answers from these or, with None, from any."""
        for number, (owner, _) in [*self._awaited.items()]:
            if replicas is None or owner in replicas:
                self._on_answered(owner, _refusal(number, UnavailableError("a replica has gone")))

    async def _apply(self, command: Request, receipt: IdempotencyRecord) -> RunStatus:
        self._run_cache.check_available(while_draining=True)
        release = await self._claims.take(receipt.request_id)
        refusal = None
        try:
            async with self._run_cache.visit(receipt.subject) as (run, is_fresh):
                # Looked up once the run is ours, so that no other replica can still add it.
                if earlier := await self._store.find_receipt(receipt.request_id):
                    check_same(earlier, receipt)
                try:
                    if not earlier and is_fresh and isinstance(command, Retry):
                        # It goes through the whole graph in one step.
                        await asyncio.to_thread(run.apply, command, clock.now())
                    elif not earlier:
                        run.apply(command, clock.now())
                except RefusedError as error:
                    refusal = error
            committed = run.next_commit(receipt if receipt.request_id and not refusal else None)
        except BaseException:
            release()
            raise
        run.after_commit.append(release)
        await committed  # Even a refusal waits for what it was based on.
        if refusal:
            raise refusal
        if run.machine.is_ending and not (run.retired or run.summary.status in RUN_ENDED):
            await run.when(lambda state: state.status in RUN_ENDED or None)
        return run.summary.status

    async def _forward(self, owner: int, command: Request, receipt: IdempotencyRecord) -> RunStatus:
        number = next(self._numbers)
        answer: asyncio.Future[Answered] = asyncio.get_running_loop().create_future()
        self._awaited[number] = owner, answer
        try:
            self._transport.send(owner, Forwarded(number, encode(command), receipt))
            return (await asyncio.wait_for(answer, _ANSWER_SECONDS)).result()
        except TimeoutError:
            raise UnavailableError("the replica that has the run does not answer") from None
        finally:
            del self._awaited[number]

    def _on_forwarded(self, sender: int, forwarded: Forwarded) -> None:
        self._serving.add(task := asyncio.create_task(self._serve(sender, forwarded)))
        task.add_done_callback(self._serving.discard)

    async def _serve(self, sender: int, forwarded: Forwarded) -> None:
        try:
            status = await self._apply(_read_command(forwarded.command), forwarded.receipt)
            answer = Answered(forwarded.number, status)
        except Exception as error:
            if not isinstance(error, (RefusedError, StoreError, OwnedElsewhereError)):
                logger.exception("a forwarded request hit a bug")
            answer = _refusal(forwarded.number, error)
        self._transport.send(sender, answer)

    def _on_answered(self, _command_router: int, answered: Answered) -> None:
        if (awaited := self._awaited.get(answered.number)) and not awaited[1].done():
            awaited[1].set_result(answered)


def _refusal(number: int, error: Exception) -> Answered:
    return Answered(number, 0, type(error).__name__, str(error), getattr(error, "faults", ()))
