"""Shares the capacity of this replica's workers with the other replicas that want it."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from dagwire_server.runtime.cluster.transport import PeerTransport
from dagwire_server.runtime.workers.messages import PATIENCE_MS, Lend, Want
from dagwire_server.runtime.workers.session import Session

Demand: TypeAlias = dict[str, tuple[int, int]]
"""By type: the highest priority, and how many nodes wait."""


class CreditGranter:
    def __init__(self, transport: PeerTransport, sessions: Mapping[str, Session]) -> None:
        self.own_demand: Demand = {}
        self.on_room: Callable[[], None] = lambda: None
        self._transport = transport
        self._sessions = sessions
        self._wants: dict[int, Demand] = {}
        self._quiet_ms: dict[int, float] = {}
        """For each replica that has wants or loans: the time since its last loan."""
        self._losses: dict[int, int] = {}
        self._rounds_up = False
        transport.on(Want, self._want)

    def tick(self, passed_ms: float) -> None:
        for replica in [*self._quiet_ms]:
            self._quiet_ms[replica] += passed_ms
            if self._quiet_ms[replica] > PATIENCE_MS:
                self._write_off(replica)

    def share_out(self, session: Session) -> None:
        """The highest priority gets the room. This replica halves it with its equals."""
        while self._wants and (room := session.room):
            asking = (
                (priority, replica, name)
                for replica, demand in self._wants.items()
                for name, (priority, _) in demand.items()
                if name in session.types
            )
            if not (first := max(asking, key=lambda each: each[0], default=None)):
                break
            priority, replica, name = first
            own = [need[0] for kind, need in self.own_demand.items() if kind in session.types]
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
        self._transport.send(replica, Lend(session.stream, count))

    def _want(self, replica: int, message: Want) -> None:
        losses = message.losses + self._transport.losses
        if self._losses.setdefault(replica, losses) != losses:
            self._write_off(replica)
        self._wants[replica] = message.demand
        self._quiet_ms.setdefault(replica, 0)
        for session in self._sessions.values() if message.demand else ():
            self.share_out(session)

    def _write_off(self, replica: int) -> None:
        for table in (self._quiet_ms, self._wants, self._losses):
            table.pop(replica, None)
        for session in self._sessions.values():
            session.repay(replica, session.capacity)
            self.share_out(session)
