"""The workers whose streams this replica has. It lends their capacity, and passes messages on."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import NoReturn

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.core.transitions import RUNNING, IllegalTransitionError
from dagwire_server.errors import NotFoundError, UnavailableError
from dagwire_server.limits import Limits
from dagwire_server.runtime.history import History
from dagwire_server.runtime.post import Post
from dagwire_server.runtime.replica import nap
from dagwire_server.runtime.workers.messages import (
    Assign,
    AttemptKey,
    Claim,
    Finished,
    GiveBack,
    Lend,
    Settle,
    Stream,
    Want,
)
from dagwire_server.runtime.workers.session import Session
from dagwire_server.store.interface import StoreError

logger = logging.getLogger(__name__)

CLAIM_MS = 1000
"""At least this often an owner repeats its claims and its wants."""
_PATIENCE_MS = 3 * CLAIM_MS
_HEARTBEATS_PER_LEASE = 5


class Desk:
    def __init__(self, post: Post, history: History, limits: Limits) -> None:
        self.sessions: dict[str, Session] = {}
        self.by_type: dict[str, dict[str, Session]] = {}
        self.own_demand: dict[str, tuple[int, int]] = {}
        self.on_arrival: Callable[[Session], None] = lambda _: None
        self.on_departure: Callable[[Session], None] = lambda _: None
        self.on_room: Callable[[], None] = lambda: None
        self._post = post
        self._history = history
        self._terms = pb.Welcome(
            lease_ms=limits.worker_lease_ms,
            heartbeat_ms=max(limits.worker_lease_ms // _HEARTBEATS_PER_LEASE, 1),
            value_bytes=limits.value_bytes,
            stream_bytes=limits.stream_bytes,
        )
        self._wants: dict[int, dict[str, tuple[int, int]]] = {}
        self._quiet_ms: dict[int, float] = {}
        """For each other replica that has wants or loans: the time since it last had dealings."""
        self._losses: dict[int, int] = {}
        self._rounds_up = False
        self._has_doubts = asyncio.Event()
        post.on(Assign, self._assign)
        post.on(Claim, self._claim)
        post.on(Settle, self._settle)
        post.on(Want, self._want)
        post.on(GiveBack, self._take_back)

    def open(self, hello: pb.Hello) -> Session:
        if earlier := self.sessions.get(hello.worker_id):
            if earlier.stream.connection >= hello.connection:
                raise UnavailableError("this worker_id has a stream with a later connection number")
            self.close(earlier, UnavailableError("the worker has opened another stream"))
        self.sessions[hello.worker_id] = session = Session(hello, self._post, self._share_out)
        for name in session.types:
            self.by_type.setdefault(name, {})[hello.worker_id] = session
        session.welcome(self._terms)
        logger.info(
            "a worker connected", extra={"worker_id": hello.worker_id, "worker": hello.name}
        )
        self.on_arrival(session)
        if session.held:
            self._has_doubts.set()
        self._share_out(session)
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
        for replica in [*self._quiet_ms]:
            self._quiet_ms[replica] += passed_ms
            if self._quiet_ms[replica] > _PATIENCE_MS:
                self._write_off(replica)

    async def vet_forever(self) -> NoReturn:
        """Of the attempts that nobody claims, some only await their run's next owner. The log tells
        them from those that have ended, which are cancelled or refused.
        """
        while True:
            await nap(self._has_doubts, CLAIM_MS / 1000)
            with contextlib.suppress(StoreError):
                for session in [*self.sessions.values()]:
                    for key in session.unclaimed_since(time.monotonic() - _PATIENCE_MS / 1000):
                        if not await self._is_current(session.stream.worker_id, key):
                            session.settle(key, refused=True)

    async def _is_current(self, worker_id: str, key: AttemptKey) -> bool:
        try:
            node = (await self._history.view(key.run_id)).nodes.get(key.node_id)
        except (NotFoundError, IllegalTransitionError):
            return False
        if not (node and node.status == RUNNING and node.assigned):
            return False
        return (node.attempts, *node.assigned[:2]) == (key.attempt, worker_id, key.sequence)

    def _write_off(self, replica: int) -> None:
        for table in (self._quiet_ms, self._wants, self._losses):
            table.pop(replica, None)
        for session in self.sessions.values():
            session.repay(replica, session.capacity)
            self._share_out(session)

    def _session(self, stream: Stream) -> Session | None:
        session = self.sessions.get(stream.worker_id)
        return session if session and session.stream == stream else None

    def _assign(self, owner: int, message: Assign) -> None:
        if session := self._session(message.stream):
            session.repay(owner, 1)
        if not (session and session.assign(owner, message.key, message.assignment)):
            self._post.send(owner, Finished(message.stream.worker_id, message.key, None))

    def _claim(self, owner: int, message: Claim) -> None:
        if session := self._session(message.stream):
            for key in message.keys:
                session.claim(owner, key)

    def _settle(self, _owner: int, message: Settle) -> None:
        if session := self.sessions.get(message.worker_id):
            session.settle(message.key, refused=message.refused)

    def _take_back(self, replica: int, message: GiveBack) -> None:
        if session := self._session(message.stream):
            session.repay(replica, message.count)
            self._share_out(session)

    def _want(self, replica: int, message: Want) -> None:
        losses = message.losses + self._post.losses
        if self._losses.setdefault(replica, losses) != losses:
            self._write_off(replica)
        self._wants[replica] = message.demand
        self._quiet_ms.setdefault(replica, 0)
        for name in [*message.demand]:
            for session in self.by_type.get(name, {}).values():
                self._share_out(session)

    def _share_out(self, session: Session) -> None:
        """The highest priority gets the room. This replica halves it with its equals."""
        while self._wants and (room := session.room):
            asking = (
                (demand[name][0], replica, name)
                for replica, demand in self._wants.items()
                for name in session.types
                if name in demand
            )
            if not (first := max(asking, key=lambda each: each[0], default=None)):
                break
            priority, replica, name = first
            own = [self.own_demand[name][0] for name in session.types if name in self.own_demand]
            if own and max(own) >= priority:
                self._rounds_up = not self._rounds_up
                if max(own) == priority:
                    self._lend(session, replica, name, (room + self._rounds_up) // 2)
                break
            self._lend(session, replica, name, room)
        self.on_room()

    def _lend(self, session: Session, replica: int, name: str, room: int) -> None:
        if not room:
            return
        # Its want goes to the back, so that equals take turns.
        self._wants[replica] = demand = self._wants.pop(replica)
        priority, wanted = demand.pop(name)
        if wanted > room:
            demand[name] = priority, wanted - room
        session.lent[replica] += (count := min(room, wanted))
        self._quiet_ms[replica] = 0
        self._post.send(replica, Lend(session.stream, count))
