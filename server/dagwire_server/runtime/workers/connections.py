"""The workers whose streams this replica has. It passes messages on, to and from them."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Callable
from operator import attrgetter
from typing import NoReturn

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base.errors import NotFoundError, UnavailableError
from dagwire_server.base.limits import Limits
from dagwire_server.core.records import NodeState
from dagwire_server.core.transitions import RUNNING, IllegalTransitionError
from dagwire_server.runtime.clock import nap
from dagwire_server.runtime.cluster.credits import CreditGranter
from dagwire_server.runtime.cluster.transport import PeerTransport
from dagwire_server.runtime.runs.history import History
from dagwire_server.runtime.workers.messages import (
    CLAIM_MS,
    PATIENCE_MS,
    Assign,
    AttemptKey,
    Claim,
    Finished,
    GiveBack,
    Settle,
    Stream,
)
from dagwire_server.runtime.workers.session import Session
from dagwire_server.store.log import StoreError

logger = logging.getLogger(__name__)

_HEARTBEATS_PER_LEASE = 5


class WorkerConnections:
    def __init__(self, transport: PeerTransport, history: History, limits: Limits) -> None:
        self.sessions: dict[str, Session] = {}
        self.by_type: dict[str, dict[str, Session]] = {}
        self.lender = CreditGranter(transport, self.sessions)
        self.on_arrival: Callable[[Session], None] = lambda _: None
        self.on_departure: Callable[[Session], None] = lambda _: None
        self._transport = transport
        self._history = history
        self._terms = pb.Welcome(
            lease_ms=limits.worker_lease_ms,
            heartbeat_ms=max(limits.worker_lease_ms // _HEARTBEATS_PER_LEASE, 1),
            value_bytes=limits.value_bytes,
            stream_bytes=limits.stream_bytes,
        )
        self._has_doubts = asyncio.Event()
        transport.on(Assign, self._assign)
        transport.on(Claim, self._claim)
        transport.on(Settle, self._settle)
        transport.on(GiveBack, self._take_back)

    def open(self, hello: pb.Hello) -> Session:
        if earlier := self.sessions.get(hello.worker_id):
            self.close(earlier, UnavailableError("the worker has opened another stream"))
        self.sessions[hello.worker_id] = session = Session(
            hello, self._transport, self.lender.share_out
        )
        for name in session.types:
            self.by_type.setdefault(name, {})[hello.worker_id] = session
        session.welcome(self._terms)
        logger.info(
            "a worker connected", extra={"worker_id": hello.worker_id, "worker": hello.name}
        )
        self.on_arrival(session)
        if session.held:
            self._has_doubts.set()
        self.lender.share_out(session)
        return session

    def close(self, session: Session, error: Exception) -> None:
        session.close(error)
        if self.sessions.get(worker_id := session.stream.worker_id) is session:
            del self.sessions[worker_id]
            for name in session.types:
                del self.by_type[name][worker_id]
                if not self.by_type[name]:
                    del self.by_type[name]
            logger.info("a worker's stream ended", extra={"worker_id": worker_id})
            self.on_departure(session)

    def tick(self, passed_ms: float) -> None:
        """Time is counted in ticks, so a server that was stalled blames no worker for it."""
        for session in [*self.sessions.values()]:
            session.silent_ms += passed_ms
            session.is_overdue = session.silent_ms > 2 * self._terms.heartbeat_ms
            if session.silent_ms > self._terms.lease_ms:
                self.close(session, UnavailableError("the worker was not heard within its lease"))
        self.lender.tick(passed_ms)

    async def vet_forever(self) -> NoReturn:
        """Of the attempts that nobody claims, some only await their run's next owner. The log tells
        them from those that have ended, which are cancelled or refused.
        """
        while True:
            await nap(self._has_doubts, CLAIM_MS / 1000)
            with contextlib.suppress(StoreError):
                for session in [*self.sessions.values()]:
                    await self._vet(session)

    async def _vet(self, session: Session) -> None:
        unclaimed = sorted(session.unclaimed_since(time.monotonic() - PATIENCE_MS / 1000))
        for run_id, keys in itertools.groupby(unclaimed, attrgetter("run_id")):
            try:
                nodes = (await self._history.view(run_id)).nodes
            except (NotFoundError, IllegalTransitionError):
                nodes = {}
            for key in keys:
                if not _is_current(nodes.get(key.node_id), session.stream.worker_id, key):
                    session.settle(key, refused=True)

    def _session(self, stream: Stream) -> Session | None:
        session = self.sessions.get(stream.worker_id)
        return session if session and session.stream == stream else None

    def _assign(self, owner: int, message: Assign) -> None:
        if session := self._session(message.stream):
            session.repay(owner, 1)
        if not (session and session.assign(owner, message.key, message.assignment)):
            self._transport.send(owner, Finished(message.stream.worker_id, message.key, None))

    def _take_back(self, replica: int, message: GiveBack) -> None:
        if session := self._session(message.stream):
            session.repay(replica, message.count)
            self.lender.share_out(session)

    def _claim(self, owner: int, message: Claim) -> None:
        if session := self._session(message.stream):
            for key in message.keys:
                session.claim(owner, key)
            for key in message.unwanted:
                if key in session.held:
                    session.settle(key, refused=True)

    def _settle(self, _owner: int, message: Settle) -> None:
        if session := self.sessions.get(message.worker_id):
            session.settle(message.key, refused=message.refused)


def _is_current(node: NodeState | None, worker_id: str, key: AttemptKey) -> bool:
    if not (node and node.status == RUNNING and node.assigned):
        return False
    return (node.attempts, *node.assigned) == (key.attempt, worker_id, key.sequence)
