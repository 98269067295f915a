"""Workers' leases: the attempts that this server awaits from each, and when a worker is lost."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator

import msgspec

from dagwire.execution.reports import Report
from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base.limits import Limits
from dagwire_server.base.values import quote
from dagwire_server.core.commands import Adopt
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.runtime.peers import Peers
from dagwire_server.runtime.scheduling.queues import Queues
from dagwire_server.runtime.workers.attempt import RemoteAttempt
from dagwire_server.runtime.workers.directory import WorkerDirectory
from dagwire_server.runtime.workers.messages import AttemptKey, Presence, WorkerLink
from dagwire_server.runtime.workers.pool import WorkerPool

logger = logging.getLogger(__name__)


class _Lease(msgspec.Struct):
    attempts: dict[AttemptKey, RemoteAttempt] = {}
    last_seen: Presence | None = None
    silent_ms: float = 0


class WorkerLeases:
    def __init__(
        self,
        peers: Peers,
        directory: WorkerDirectory,
        queues: Queues,
        catalogue: Catalogue,
        limits: Limits,
    ) -> None:
        self.catalogue, self.limits = catalogue, limits
        self._peers = peers
        self._directory = directory
        self._queues = queues
        self._leases: dict[str, _Lease] = {}

    def pool(self, name: str) -> WorkerPool:
        return WorkerPool(self._directory, self, name)

    def balance(self, demand: Iterable[tuple[str, int, int]]) -> None:
        self._directory.balance(demand)

    def adopt(self, run_id: str, adopt: Adopt, report: Callable[[Report], None]) -> RemoteAttempt:
        attempt = RemoteAttempt(self, adopt.worker_id, None)
        key = attempt.watch(run_id, adopt.launch, report, max(adopt.elapsed_ms, 1))
        asyncio.get_running_loop().call_soon(self.claim, adopt.worker_id, key)
        return attempt

    def add_attempt(self, key: AttemptKey, attempt: RemoteAttempt) -> None:
        self._lease(attempt.worker_id).attempts[key] = attempt

    def remove_attempt(self, worker_id: str, key: AttemptKey) -> None:
        del self._leases[worker_id].attempts[key]

    def awaited(self, worker_id: str, key: AttemptKey) -> RemoteAttempt | None:
        return lease.attempts.get(key) if (lease := self._leases.get(worker_id)) else None

    def claim(self, worker_id: str, *keys: AttemptKey) -> None:
        if keys and (link := self.locate(worker_id)):
            attempts = self._lease(worker_id).attempts
            awaited = [key for key in keys if key in attempts]
            link.claim(self, awaited, [key for key in awaited if attempts[key].is_unwanted])

    def code_version(self, worker_id: str, name: str) -> str:
        """The version that the worker announced for a node type."""
        seen = self._lease(worker_id).last_seen
        return seen.code_versions.get(name, "") if seen else ""

    def shared_capacity(self, name: str) -> int:
        """The slots of all a type's workers if any of them is at another replica, or else 0."""
        sessions = self._directory.sessions
        if self._leases.keys() <= sessions.keys():
            return 0
        serving = [seen for seen, connected in self.workers() if connected and name in seen.types]
        is_shared = any(seen.stream.worker_id not in sessions for seen in serving)
        return sum(seen.capacity for seen in serving) if is_shared else 0

    def locate(self, worker_id: str) -> WorkerLink | None:
        """The worker's stream, unless the worker is known to have opened a later one."""
        link = self._directory.locate(worker_id)
        is_latest = link and link.stream.connection >= self.latest_connection(worker_id)
        return link if is_latest else None

    def latest_connection(self, worker_id: str) -> int:
        """Earlier connections are ignored, since their lists of held attempts are out of date."""
        lease = self._leases.get(worker_id)
        return lease.last_seen.stream.connection if lease and lease.last_seen else -1

    def workers(self) -> Iterator[tuple[Presence, bool]]:
        """The workers that hold a lease, with whether they are connected."""
        for worker_id, lease in self._leases.items():
            present = self._presence(worker_id)
            if seen := present or lease.last_seen:
                yield seen, present is not None

    def on_arrival(self, presence: Presence) -> None:
        lease = self._lease(worker_id := presence.stream.worker_id)
        if presence.stream.connection >= self.latest_connection(worker_id):
            lease.last_seen, lease.silent_ms = presence, 0
        self.claim(worker_id, *lease.attempts)
        for name in presence.types:
            self._queues.wake(name)
        self._queues.note_capacity()

    def on_departure(self, presence: Presence) -> None:
        lease = self._lease(worker_id := presence.stream.worker_id)
        if presence.stream.connection >= self.latest_connection(worker_id):
            lease.last_seen, lease.silent_ms = presence, presence.silent_ms
        self._check_lease(worker_id, lease, 0)
        self._queues.note_capacity()

    def on_update(self, worker_id: str, key: AttemptKey, update: pb.Update) -> None:
        if attempt := self.awaited(worker_id, key):
            attempt.hear(update)

    def on_result(self, worker_id: str, key: AttemptKey, result: pb.Result | None) -> None:
        if attempt := self.awaited(worker_id, key):
            attempt.finish(result)

    def tick(self, passed_ms: float) -> None:
        for worker_id, lease in [*self._leases.items()]:
            self._check_lease(worker_id, lease, passed_ms)

    def _check_lease(self, worker_id: str, lease: _Lease, tick_ms: float) -> None:
        if presence := self._presence(worker_id):
            lease.last_seen, lease.silent_ms = presence, presence.silent_ms
            self.claim(worker_id, *lease.attempts)
        elif self._peers.is_in_touch:  # Otherwise the worker may be at another replica.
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

    def _presence(self, worker_id: str) -> Presence | None:
        return self._directory.presence(worker_id) if self.locate(worker_id) else None
