"""Opens and closes workers' streams, times their heartbeats, and cancels attempts left behind."""

import asyncio
import contextlib
import itertools
import logging
from operator import attrgetter
from typing import NoReturn

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base.errors import NotFoundError, UnavailableError
from dagwire_server.base.limits import Limits
from dagwire_server.core.records import NodeState
from dagwire_server.core.transitions import RUNNING, IllegalTransitionError
from dagwire_server.runtime.clock import Clock, nap
from dagwire_server.runtime.runs.history import History
from dagwire_server.runtime.workers.directory import WorkerDirectory
from dagwire_server.runtime.workers.leases import WorkerLeases
from dagwire_server.runtime.workers.messages import CLAIM_MS, PATIENCE_MS, AttemptKey
from dagwire_server.runtime.workers.session import Session
from dagwire_server.store.errors import StoreError

logger = logging.getLogger(__name__)

_HEARTBEATS_PER_LEASE = 5
_TICKS_PER_LEASE = 15


class WorkerConnections:
    def __init__(
        self,
        directory: WorkerDirectory,
        leases: WorkerLeases,
        history: History,
        limits: Limits,
        clock: Clock,
    ) -> None:
        self._directory = directory
        self._leases = leases
        self._clock = clock
        self._history = history
        self._terms = pb.Welcome(
            lease_ms=limits.worker_lease_ms,
            heartbeat_ms=max(limits.worker_lease_ms // _HEARTBEATS_PER_LEASE, 1),
            value_bytes=limits.value_bytes,
            stream_bytes=limits.stream_bytes,
        )
        self._has_unclaimed = asyncio.Event()

    def open(self, hello: pb.Hello) -> Session:
        if earlier := self._directory.sessions.get(hello.worker_id):
            self.close(earlier, UnavailableError("the worker has opened another stream"))
        session = Session(hello, self._clock, self._directory.offer_capacity)
        self._directory.add(session)
        session.welcome(self._terms)
        logger.info(
            "a worker connected", extra={"worker_id": hello.worker_id, "worker": hello.name}
        )
        self._leases.on_arrival(session.presence())
        if session.held:
            self._has_unclaimed.set()
        self._directory.offer_capacity(session)
        return session

    def close(self, session: Session, error: Exception) -> None:
        session.close(error)
        if self._directory.sessions.get(worker_id := session.stream.worker_id) is session:
            session.detach()
            self._directory.remove(session)
            logger.info("a worker's stream ended", extra={"worker_id": worker_id})
            self._leases.on_departure(session.presence())

    def close_all(self, error: Exception) -> None:
        for session in [*self._directory.sessions.values()]:
            self.close(session, error)

    async def tick_forever(self) -> NoReturn:
        """Time is counted in ticks, so a server that was stalled blames no worker for it."""
        terms = self._terms
        tick_ms = min(terms.lease_ms / _TICKS_PER_LEASE, CLAIM_MS)
        while True:
            await asyncio.sleep(tick_ms / 1000)
            for session in [*self._directory.sessions.values()]:
                session.count_silence(tick_ms, 2 * terms.heartbeat_ms)
                if session.silent_ms > terms.lease_ms:
                    error = UnavailableError("the worker was not heard within its lease")
                    self.close(session, error)
            self._directory.tick(tick_ms)
            self._leases.tick(tick_ms)

    async def check_unclaimed_forever(self) -> NoReturn:
        """Of the attempts that nobody claims, some only await their run's next owner. The log tells
        them from those that have ended, which are cancelled or refused.
        """
        while True:
            await nap(self._has_unclaimed, CLAIM_MS / 1000)
            with contextlib.suppress(StoreError):
                for session in [*self._directory.sessions.values()]:
                    await self._check_unclaimed(session)

    async def _check_unclaimed(self, session: Session) -> None:
        unclaimed = sorted(session.unclaimed_since(self._clock.monotonic() - PATIENCE_MS / 1000))
        for run_id, keys in itertools.groupby(unclaimed, attrgetter("run_id")):
            try:
                nodes = (await self._history.view(run_id)).nodes
            except NotFoundError, IllegalTransitionError:
                nodes = {}
            for key in keys:
                if not _is_current(nodes.get(key.node_id), session.stream.worker_id, key):
                    session.settle(key, refused=True)


def _is_current(node: NodeState | None, worker_id: str, key: AttemptKey) -> bool:
    if not (node and node.status == RUNNING and node.assigned):
        return False
    return (node.attempts, *node.assigned) == (key.attempt, worker_id, key.sequence)
