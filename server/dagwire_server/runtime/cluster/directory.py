"""A replica's directory of workers, which also has those whose streams are at other replicas."""

from collections.abc import Iterable, Mapping

from dagwire_server.runtime.cluster.credits import (
    CreditGranter,
    CreditHolder,
    GrantCredits,
    RequestCredits,
)
from dagwire_server.runtime.cluster.links import (
    Assign,
    Claim,
    RemoteLink,
    RemoteOwner,
    ReturnCredits,
    Settle,
)
from dagwire_server.runtime.cluster.replica import Replica
from dagwire_server.runtime.cluster.transport import Handlers, PeerTransport
from dagwire_server.runtime.scheduling.queues import Queues
from dagwire_server.runtime.workers.directory import WorkerDirectory
from dagwire_server.runtime.workers.messages import AttemptOwner, Presence, Stream, WorkerLink
from dagwire_server.runtime.workers.session import Session


class ClusterDirectory(WorkerDirectory):
    def __init__(self, replica: Replica, transport: PeerTransport, queues: Queues) -> None:
        super().__init__(queues.note_capacity)
        self._replica = replica
        self._transport = transport
        self._queues = queues
        self._granter = CreditGranter(transport, self.sessions)
        self._credits = CreditHolder(transport)
        self._elsewhere: dict[str, tuple[RemoteLink, Presence]] = {}
        self._granters: dict[str, set[int]] = {}
        """By type: the other replicas that have a worker for it."""

    def handlers(self) -> Handlers:
        return {
            Assign: self._on_assign,
            Claim: self._on_claim,
            Settle: self._on_settle,
            RequestCredits: self._granter.on_request,
            GrantCredits: self._on_grant,
            ReturnCredits: self._on_return,
        }

    def see_peers(self, workers: Mapping[int, list[Presence]]) -> list[Presence]:
        """Take each other replica's list of workers. Gives those whose streams are new."""
        before = {link.stream for link, _ in self._elsewhere.values()}
        in_order = sorted((each.stream, at, each) for at, some in workers.items() for each in some)
        self._elsewhere = {
            stream.worker_id: (RemoteLink(self._transport, replica, stream), presence)
            for stream, replica, presence in in_order
        }
        self._granters = {}
        for link, presence in self._elsewhere.values():
            for name in presence.types:
                self._granters.setdefault(name, set()).add(link.replica)
        self._on_capacity()
        return [each for _, each in self._elsewhere.values() if each.stream not in before]

    def add(self, session: Session) -> None:
        super().add(session)
        self._replica.announce()

    def remove(self, session: Session) -> None:
        super().remove(session)
        self._replica.announce()

    def locate(self, worker_id: str) -> WorkerLink | None:
        return found[0] if (found := self._remote(worker_id)) else super().locate(worker_id)

    def presence(self, worker_id: str) -> Presence | None:
        return found[1] if (found := self._remote(worker_id)) else super().presence(worker_id)

    def is_served(self, name: str) -> bool:
        return super().is_served(name) or name in self._granters

    def free_slots(self, name: str) -> dict[str, int]:
        free = super().free_slots(name)
        for worker_id, count in self._credits.counts():
            if worker_id in self._elsewhere and name in self._elsewhere[worker_id][1].types:
                free[worker_id] = count
        return free

    def reserve(self, owner: AttemptOwner, worker_id: str) -> WorkerLink:
        return self._credits.take(worker_id) or super().reserve(owner, worker_id)

    def offer_capacity(self, session: Session) -> None:
        self._granter.share_out(session)
        super().offer_capacity(session)

    def balance(self, demand: Iterable[tuple[str, int, int]]) -> None:
        by_type = {name: (priority, count) for name, priority, count in demand}
        self._granter.note_own_demand(by_type)
        self._credits.balance(by_type, self._granters)

    def tick(self, passed_ms: float) -> None:
        self._granter.tick(passed_ms)
        self._credits.repeat_requests()

    def _remote(self, worker_id: str) -> tuple[RemoteLink, Presence] | None:
        """The worker's stream at another replica, unless it has a later one here."""
        found, here = self._elsewhere.get(worker_id), self.sessions.get(worker_id)
        return None if found and here and here.stream >= found[0].stream else found

    def _session(self, stream: Stream) -> Session | None:
        session = self.sessions.get(stream.worker_id)
        return session if session and session.stream == stream else None

    def _on_assign(self, sender: int, message: Assign) -> None:
        owner = RemoteOwner(self._transport, sender)
        if session := self._session(message.stream):
            session.assign(owner, message.key, message.assignment)
        else:
            owner.on_result(message.stream.worker_id, message.key, None)

    def _on_claim(self, sender: int, message: Claim) -> None:
        if session := self._session(message.stream):
            session.claim(RemoteOwner(self._transport, sender), message.keys, message.unwanted)

    def _on_settle(self, _sender: int, message: Settle) -> None:
        if session := self.sessions.get(message.worker_id):
            session.settle(message.key, refused=message.refused)

    def _on_grant(self, sender: int, grant: GrantCredits) -> None:
        if self._queues.by_pool:
            self._credits.add(sender, grant)
            self._on_capacity()
        else:
            self._transport.send(sender, ReturnCredits(grant.stream, grant.count))

    def _on_return(self, sender: int, message: ReturnCredits) -> None:
        if session := self._session(message.stream):
            session.release(RemoteOwner(self._transport, sender), message.count)
