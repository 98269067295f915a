"""Every worker, at any replica, as this replica's runs see them: their room, and their leases."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NoReturn

import msgspec

from dagwire.execution.reports import Report
from dagwire_server.base.limits import Limits
from dagwire_server.base.values import quote
from dagwire_server.core.commands import Adopt
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.runtime.cluster.replica import Replica
from dagwire_server.runtime.cluster.transport import HERE, PeerTransport
from dagwire_server.runtime.scheduling.queues import Queues
from dagwire_server.runtime.workers.attempt import RemoteAttempt
from dagwire_server.runtime.workers.capacity import WorkerCapacity, WorkerPool
from dagwire_server.runtime.workers.connections import WorkerConnections
from dagwire_server.runtime.workers.messages import (
    CLAIM_MS,
    AttemptKey,
    Claim,
    Finished,
    Presence,
    Stream,
    Updated,
)
from dagwire_server.runtime.workers.session import Session

logger = logging.getLogger(__name__)

_TICKS_PER_LEASE = 15


class _Lease(msgspec.Struct):
    attempts: dict[AttemptKey, RemoteAttempt] = {}
    last_seen: Presence | None = None
    silent_ms: float = 0


class WorkerLeases:
    def __init__(
        self,
        replica: Replica,
        transport: PeerTransport,
        connections: WorkerConnections,
        queues: Queues,
        catalogue: Catalogue,
        limits: Limits,
    ) -> None:
        self.transport, self.catalogue, self.limits = transport, catalogue, limits
        self._replica = replica
        self._connections = connections
        self._queues = queues
        self._room = WorkerCapacity(transport, connections, queues)
        self._elsewhere: dict[str, tuple[int, Presence]] = {}
        self._leases: dict[str, _Lease] = {}
        connections.on_arrival, connections.on_departure = self._on_arrival, self._on_departure
        connections.lender.on_room = queues.note_room
        transport.on(Updated, self._on_update)
        transport.on(Finished, self._on_result)

    def pool(self, name: str) -> WorkerPool:
        return WorkerPool(self._room, name, lambda *place: RemoteAttempt(self, *place))

    def balance(self, demand: Iterable[tuple[str, int, int]]) -> None:
        self._room.balance({name: (priority, count) for name, priority, count in demand})

    def adopt(self, run_id: str, adopt: Adopt, report: Callable[[Report], None]) -> RemoteAttempt:
        attempt = RemoteAttempt(self, adopt.worker_id, None)
        key = attempt.watch(run_id, adopt.launch, report, max(adopt.elapsed_ms, 1))
        asyncio.get_running_loop().call_soon(self.claim, adopt.worker_id, key)
        return attempt

    def attempts_of(self, worker_id: str) -> dict[AttemptKey, RemoteAttempt]:
        """Those whose results are awaited. Each puts itself in, and takes itself out."""
        return self._lease(worker_id).attempts

    def claim(self, worker_id: str, *keys: AttemptKey) -> None:
        if keys and (found := self.locate(worker_id)):
            attempts = self.attempts_of(worker_id)
            awaited = [key for key in keys if key in attempts]
            unwanted = [key for key in awaited if attempts[key].is_unwanted]
            self.transport.send(found[0], Claim(found[1], awaited, unwanted))

    def code_version(self, worker_id: str, name: str) -> str:
        """As the worker announced it."""
        seen = self._lease(worker_id).last_seen
        return seen.code_versions.get(name, "") if seen else ""

    def locate(self, worker_id: str) -> tuple[int, Stream] | None:
        """The worker's latest stream, and the address of the replica that has it."""
        here, (address, there) = self._connections.sessions.get(worker_id), self._far(worker_id)
        found = (HERE, here.stream) if here else None
        if there and not (here and here.stream >= there.stream):
            found = address, there.stream
        return found if found and found[1].connection >= self.latest_connection(worker_id) else None

    def latest_connection(self, worker_id: str) -> int:
        """What a worker said that it held on an earlier one is no longer the whole of it."""
        lease = self._leases.get(worker_id)
        return lease.last_seen.stream.connection if lease and lease.last_seen else -1

    def workers(self) -> Iterator[tuple[Presence, bool]]:
        """Those that hold a lease, with whether they are connected."""
        for worker_id, lease in self._leases.items():
            present = self._presence(worker_id)
            if seen := present or lease.last_seen:
                yield seen, present is not None

    def see_peers(self, workers: Mapping[int, list[Presence]]) -> None:
        before = self._elsewhere
        in_order = sorted((each.stream, at, each) for at, some in workers.items() for each in some)
        self._elsewhere = {stream.worker_id: (address, each) for stream, address, each in in_order}
        self._room.see_peers(self._elsewhere)
        for worker_id, (_, presence) in self._elsewhere.items():
            if worker_id not in before or before[worker_id][1].stream != presence.stream:
                self._greet(presence)
        self._queues.note_room()

    async def tick_forever(self) -> NoReturn:
        tick_ms = min(self.limits.worker_lease_ms / _TICKS_PER_LEASE, CLAIM_MS)
        while True:
            await asyncio.sleep(tick_ms / 1000)
            self._connections.tick(tick_ms)
            self._room.repeat_wants()
            for worker_id, lease in [*self._leases.items()]:
                self._check_lease(worker_id, lease, tick_ms)

    def _check_lease(self, worker_id: str, lease: _Lease, tick_ms: float) -> None:
        if presence := self._presence(worker_id):
            lease.last_seen, lease.silent_ms = presence, presence.silent_ms
            self.claim(worker_id, *lease.attempts)
        elif self._replica.is_in_touch:  # Otherwise it may well be at another replica.
            lease.silent_ms += tick_ms
            has_drained = not lease.attempts and (not lease.last_seen or lease.last_seen.draining)
            if has_drained or lease.silent_ms > self.limits.worker_lease_ms:
                self._end_lease(worker_id, lease)

    def _end_lease(self, worker_id: str, lease: _Lease) -> None:
        name = (lease.last_seen and lease.last_seen.name) or worker_id
        if lease.attempts:
            logger.warning("a worker was lost", extra={"worker_id": worker_id, "worker": name})
        isolates = bool(lease.last_seen and lease.last_seen.isolates)
        for attempt in [*lease.attempts.values()]:
            attempt.lose(f"the worker {quote(name)} was lost", worker_isolates=isolates)
        del self._leases[worker_id]

    def _lease(self, worker_id: str) -> _Lease:
        return self._leases.get(worker_id) or self._leases.setdefault(worker_id, _Lease())

    def _far(self, worker_id: str) -> tuple[int, Presence | None]:
        return self._elsewhere.get(worker_id, (HERE, None))

    def _presence(self, worker_id: str) -> Presence | None:
        if (found := self.locate(worker_id)) and found[0] == HERE:
            return self._connections.sessions[worker_id].presence()
        return self._far(worker_id)[1] if found else None

    def _greet(self, presence: Presence) -> None:
        lease = self._lease(worker_id := presence.stream.worker_id)
        if presence.stream.connection >= self.latest_connection(worker_id):
            lease.last_seen, lease.silent_ms = presence, 0
        self.claim(worker_id, *lease.attempts)
        for name in presence.types:
            self._queues.nudge(name)

    def _on_arrival(self, session: Session) -> None:
        self._greet(session.presence())
        self._replica.announce()

    def _on_departure(self, session: Session) -> None:
        lease = self._lease(worker_id := session.stream.worker_id)
        if session.stream.connection >= self.latest_connection(worker_id):
            lease.last_seen, lease.silent_ms = session.presence(), session.silent_ms
        self._check_lease(worker_id, lease, 0)
        self._replica.announce()
        self._queues.note_room()

    def _awaited(self, worker_id: str, key: AttemptKey) -> RemoteAttempt | None:
        return lease.attempts.get(key) if (lease := self._leases.get(worker_id)) else None

    def _on_update(self, _address: int, message: Updated) -> None:
        if attempt := self._awaited(message.worker_id, message.key):
            attempt.hear(message.update)

    def _on_result(self, _address: int, message: Finished) -> None:
        if attempt := self._awaited(message.worker_id, message.key):
            attempt.finish(message.result)
