"""The workers that this server can reach, and their free slots."""

from collections.abc import Callable, Iterable

from dagwire_server.runtime.workers.messages import AttemptOwner, Presence, WorkerLink
from dagwire_server.runtime.workers.session import Session


class WorkerDirectory:
    def __init__(self, on_capacity: Callable[[], None]) -> None:
        self.sessions: dict[str, Session] = {}
        """By worker: the streams that end at this server."""
        self._by_type: dict[str, dict[str, Session]] = {}
        self._on_capacity = on_capacity

    def add(self, session: Session) -> None:
        self.sessions[worker_id := session.stream.worker_id] = session
        for name in session.types:
            self._by_type.setdefault(name, {})[worker_id] = session

    def remove(self, session: Session) -> None:
        del self.sessions[worker_id := session.stream.worker_id]
        for name in session.types:
            del self._by_type[name][worker_id]
            if not self._by_type[name]:
                del self._by_type[name]

    def locate(self, worker_id: str) -> WorkerLink | None:
        """The worker's latest stream."""
        return self.sessions.get(worker_id)

    def presence(self, worker_id: str) -> Presence | None:
        return session.presence() if (session := self.sessions.get(worker_id)) else None

    def is_served(self, name: str) -> bool:
        return name in self._by_type

    def free_slots(self, name: str) -> dict[str, int]:
        """By worker, for a node type."""
        sessions = self._by_type.get(name, {})
        return {worker_id: free for worker_id, each in sessions.items() if (free := each.free)}

    def reserve(self, owner: AttemptOwner, worker_id: str) -> WorkerLink:
        """Reserve one of the worker's free slots."""
        (session := self.sessions[worker_id]).reserve(owner, 1)
        return session

    def offer_capacity(self, session: Session) -> None:
        """The worker may have more free slots than before."""
        self._on_capacity()

    def balance(self, demand: Iterable[tuple[str, int, int]]) -> None:
        """A server that has its workers to itself has no use for `Queues.demand`."""

    def tick(self, passed_ms: float) -> None:
        """Nothing here expires. Sessions are closed by `WorkerConnections`."""
