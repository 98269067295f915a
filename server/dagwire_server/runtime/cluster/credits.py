"""Credits: slots at one replica's workers that it reserves for another replica's runs.

Requests are repeated and credits expire, which mends any message that is lost.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import msgspec

from dagwire_server.runtime.cluster.links import RemoteLink, RemoteOwner, ReturnCredits
from dagwire_server.runtime.cluster.transport import PeerTransport
from dagwire_server.runtime.workers.messages import PATIENCE_MS, Stream
from dagwire_server.runtime.workers.session import Session

type Demand = dict[str, tuple[int, int]]
"""By type: the highest priority, and how many nodes wait."""


class RequestCredits(msgspec.Struct):
    """It replaces the sender's last request."""

    demand: Demand
    losses: int
    """When this grows, the sender may have lost track of its credits."""


class GrantCredits(msgspec.Struct):
    """They are to be used or returned at once."""

    stream: Stream
    count: int


class CreditGranter:
    """The side that has the workers' streams."""

    def __init__(self, transport: PeerTransport, sessions: Mapping[str, Session]) -> None:
        self._own_demand: Demand = {}
        self._transport = transport
        self._sessions = sessions
        self._requests: dict[int, Demand] = {}
        self._quiet_ms: dict[int, float] = {}
        """For each replica that has requests or credits: the time since its last grant."""
        self._losses: dict[int, int] = {}
        self._rounds_up = False

    def note_own_demand(self, demand: Demand) -> None:
        self._own_demand = demand

    def tick(self, passed_ms: float) -> None:
        for replica in [*self._quiet_ms]:
            self._quiet_ms[replica] += passed_ms
            if self._quiet_ms[replica] > PATIENCE_MS:
                self._expire(replica)

    def share_out(self, session: Session) -> None:
        """The highest priority gets the free slots. At a tie, this replica keeps half."""
        while self._requests and (free := session.free):
            asking = (
                (priority, replica, name)
                for replica, demand in self._requests.items()
                for name, (priority, _) in demand.items()
                if name in session.types
            )
            if not (first := max(asking, key=lambda each: each[0], default=None)):
                break
            priority, replica, name = first
            own = [need[0] for kind, need in self._own_demand.items() if kind in session.types]
            if own and max(own) >= priority:
                self._rounds_up = not self._rounds_up
                if max(own) == priority:
                    self._grant(session, replica, name, (free + self._rounds_up) // 2)
                break
            self._grant(session, replica, name, free)

    def _grant(self, session: Session, replica: int, name: str, free: int) -> None:
        if not free:
            return
        # Its request goes to the back, so that equals take turns.
        self._requests[replica] = demand = self._requests.pop(replica)
        priority, wanted = demand.pop(name)
        if wanted > free:
            demand[name] = priority, wanted - free
        session.reserve(RemoteOwner(self._transport, replica), count := min(free, wanted))
        self._quiet_ms[replica] = 0
        self._transport.send(replica, GrantCredits(session.stream, count))

    def on_request(self, replica: int, message: RequestCredits) -> None:
        losses = message.losses + self._transport.losses
        if self._losses.setdefault(replica, losses) != losses:
            self._expire(replica)
        self._requests[replica] = message.demand
        self._quiet_ms.setdefault(replica, 0)
        for session in self._sessions.values() if message.demand else ():
            self.share_out(session)

    def _expire(self, replica: int) -> None:
        for table in (self._quiet_ms, self._requests, self._losses):
            table.pop(replica, None)
        for session in self._sessions.values():
            session.release(RemoteOwner(self._transport, replica), session.capacity)


class CreditHolder:
    """The side that has the runs. It keeps a credit only until the end of the next turn."""

    def __init__(self, transport: PeerTransport) -> None:
        self._transport = transport
        self._held: dict[str, tuple[RemoteLink, int]] = {}
        """By worker."""
        self._requested: dict[int, Demand] = {}

    def counts(self) -> Iterator[tuple[str, int]]:
        return ((worker_id, count) for worker_id, (_, count) in self._held.items())

    def add(self, replica: int, grant: GrantCredits) -> None:
        link = RemoteLink(self._transport, replica, grant.stream)
        earlier, count = self._held.get(grant.stream.worker_id, (link, 0))
        self._held[grant.stream.worker_id] = link, grant.count + (count if earlier == link else 0)
        self._requested[replica] = {}  # The granter has counted the grant against the request.

    def take(self, worker_id: str) -> RemoteLink | None:
        link, count = self._held.pop(worker_id, (None, 0))
        if link and count > 1:
            self._held[worker_id] = link, count - 1
        return link

    def balance(self, demand: Demand, granters: Mapping[str, set[int]]) -> None:
        """Request what is still needed from the granters of each type, and return the unused."""
        if not (granters or self._requested or self._held):
            return
        requests: defaultdict[int, Demand] = defaultdict(dict)
        for name, need in demand.items():
            for replica in granters.get(name, ()):
                requests[replica][name] = need
        for replica in {*requests, *self._requested}:
            if requests[replica] != self._requested.get(replica):
                self._request(replica, requests[replica])
        self._requested = {replica: each for replica, each in requests.items() if each}
        while self._held:
            _, (link, count) = self._held.popitem()
            self._transport.send(link.replica, ReturnCredits(link.stream, count))

    def repeat_requests(self) -> None:
        for replica, demand in self._requested.items():
            self._request(replica, demand)

    def _request(self, replica: int, demand: Demand) -> None:
        self._transport.send(replica, RequestCredits(demand, self._transport.losses))
