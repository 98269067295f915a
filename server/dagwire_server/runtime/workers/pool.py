"""The workers of one node type, as a pool of slots."""

from dagwire_server.runtime.scheduling.pools import Slot
from dagwire_server.runtime.workers.attempt import Leases, RemoteAttempt
from dagwire_server.runtime.workers.directory import WorkerDirectory


class WorkerPool:
    def __init__(self, directory: WorkerDirectory, leases: Leases, name: str) -> None:
        self._directory = directory
        self._leases = leases
        self._name = name

    @property
    def free(self) -> int:
        return sum(self._directory.free_slots(self._name).values())

    @property
    def is_absent(self) -> bool:
        return not self._directory.is_served(self._name)

    def unused(self, held: int) -> int:
        capacity = self._leases.shared_capacity(self._name)
        return max(self.free, capacity - held)

    def offer(self, wanted: int) -> tuple[str, int]:
        """The emptiest worker gets only its share, so that a fan-out spreads over all of them."""
        free = self._directory.free_slots(self._name)
        worker_id = max(free, key=free.__getitem__)
        return worker_id, min(free[worker_id], -(-wanted // len(free)))

    def reserve(self, worker_id: str) -> Slot:
        link = self._directory.reserve(self._leases, worker_id)
        return RemoteAttempt(self._leases, worker_id, link)
