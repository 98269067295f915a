"""The order in which ready nodes are served: by priority, and then each run in turn."""

import asyncio
import hashlib
import heapq
import itertools
from collections.abc import Callable, Collection, Iterator

from dagwire_server.core.ready import Partition
from dagwire_server.runtime.runs.run import Run
from dagwire_server.runtime.scheduling.pools import PoolName, pool_of
from dagwire_server.runtime.scheduling.shares import Holder

_DEMAND_ENTRIES = 256
_DEAD_ENTRIES_KEPT = 1000

type Barrier = bytes | str
"""The hash of a concurrency key or a rate key, or the name of a type that has no worker."""
type _Kind = tuple[PoolName | None, int, float]
"""A pool, a limit and a rate."""


class _RunEntries:
    __slots__ = ("by_partition", "round")

    def __init__(self) -> None:
        self.by_partition: dict[Partition, QueueEntry] = {}
        self.round = 0
        """The last round of the round robin in which the run has a turn."""


class QueueEntry:
    """One partition of one run. It is in a pool's queue, a wait list or the limiter, or set aside.

    Only `Queues` writes its attributes.
    """

    __slots__ = (
        *("concurrency_key", "is_dead", "kind", "partition", "pool", "holders", "message"),
        *("order", "rate_key", "run", "probing", "siblings"),
    )

    def __init__(self, run: Run, partition: Partition, siblings: _RunEntries) -> None:
        self.run, self.partition, self.siblings = run, partition, siblings
        self.pool = pool = pool_of(partition)
        self.holders: tuple[Holder, ...] = () if pool is None else (Holder(pool, run.id),)
        """Those whose shares its slots count towards."""
        if pool and partition.service:
            self.holders += (Holder(pool, partition.service),)
        self.kind: _Kind = pool, partition.limit, partition.per_second
        self.is_dead = False
        """Its run has left memory, and `run` is gone, but it has yet to come out of its heap."""
        self.order = 0, 0, 0
        self.concurrency_key = (
            _hashed("concurrency", partition.concurrency_key) if partition.limit else b""
        )
        self.rate_key = _hashed("rate", partition.rate_key) if partition.per_second else b""
        self.message = ""
        """Why it waits, while it is in a wait list."""
        self.probing: Barrier = ""
        """The barrier that it has left its wait list to try."""

    def __lt__(self, other: QueueEntry) -> bool:
        return self.order < other.order

    @property
    def waiting(self) -> int:
        if self.is_dead or self.run.leaving:
            return 0
        return len(self.run.machine.ready.partitions.get(self.partition, ()))


class _WaitList:
    """The entries of one kind that wait at one barrier. If the first cannot pass, none can.

    Only a few at a time go back to their queue, as probes, since most would be refused again.
    """

    def __init__(self) -> None:
        self.entries: list[QueueEntry] = []
        self.probes = 0
        self.batch = 1
        self.was_closed = False
        """A probe was refused, and the list has not been woken since."""
        self.timer: asyncio.TimerHandle | None = None


class Queues:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.by_pool: dict[PoolName | None, list[QueueEntry]] = {}
        self.over_share: dict[Holder, list[QueueEntry]] = {}
        """The entries that are set aside until their run or service may hold more slots."""
        self._wait_lists: dict[Barrier, dict[_Kind, _WaitList]] = {}
        self._by_run: dict[Run, _RunEntries] = {}
        self._on_change = on_change
        self._round = 0
        self._arrivals = itertools.count()
        self._deaths_until_sweep = _DEAD_ENTRIES_KEPT

    def enqueue(self, run: Run, partition: Partition) -> QueueEntry:
        """Gives the partition's entry, which is added to its pool's queue if it is new."""
        if not (siblings := self._by_run.get(run)):
            siblings = self._by_run[run] = _RunEntries()
        if not (entry := siblings.by_partition.get(partition)):
            entry = siblings.by_partition[partition] = QueueEntry(run, partition, siblings)
            self.send_to_back(entry)
            self._put(entry)
        return entry

    def requeue(self, entry: QueueEntry) -> None:
        """The entry has had its turn. It gets another if it still has nodes."""
        self.end_probe(entry)
        if entry.waiting:
            self.send_to_back(entry)
            self._put(entry)
        elif not entry.is_dead:
            del entry.siblings.by_partition[entry.partition]

    def entries_of(self, run: Run) -> Collection[QueueEntry]:
        return siblings.by_partition.values() if (siblings := self._by_run.get(run)) else ()

    def send_to_back(self, entry: QueueEntry) -> None:
        """A run gets one turn in each round, however many partitions it has."""
        siblings = entry.siblings
        siblings.round = max(siblings.round, self._round) + 1
        entry.order = -entry.partition.priority, siblings.round, next(self._arrivals)

    def take(self, pool: PoolName | None) -> QueueEntry:
        entry = heapq.heappop(queue := self.by_pool[pool])
        if not queue:
            del self.by_pool[pool]
        self._round = max(self._round, entry.order[1])
        return entry

    def set_aside(self, entry: QueueEntry, holder: Holder) -> None:
        self.end_probe(entry)
        heapq.heappush(self.over_share.setdefault(holder, []), entry)

    def bring_back(self, holder: Holder, count: int) -> None:
        """The first entries that were set aside for the holder return to their places."""
        entries = self.over_share[holder]
        for _ in range(min(count, len(entries))):
            self._put(heapq.heappop(entries))
        if not entries:
            del self.over_share[holder]

    def forget(self, run: Run) -> None:
        siblings = self._by_run.pop(run, None)
        while siblings and siblings.by_partition:
            _, entry = siblings.by_partition.popitem()
            entry.is_dead = True
            del entry.run
            self.end_probe(entry)
            self._deaths_until_sweep -= 1
        if self._deaths_until_sweep < 0:
            self._sweep()

    def demand(self) -> Iterator[tuple[str, int, int]]:
        """For each pool of workers: its highest priority, and roughly how many nodes wait."""
        for pool, queue in self.by_pool.items():
            if not (pool and isinstance(pool, str)):
                continue
            if count := sum(entry.waiting for entry in queue[:_DEMAND_ENTRIES]):
                yield pool, queue[0].partition.priority, count

    def waiting_for_slots(self) -> set[QueueEntry]:
        """The entries that wait for a slot or a worker, and not at a key."""
        wait_lists = (some.values() for at, some in self._wait_lists.items() if isinstance(at, str))
        unserved = (wait_list.entries for wait_list in itertools.chain(*wait_lists))
        return {*itertools.chain(*self.by_pool.values(), *self.over_share.values(), *unserved)}

    def closed_to(self, entry: QueueEntry) -> Barrier:
        """A key at which entries of the same kind were refused, and still wait."""
        for key in () if entry.probing else (entry.concurrency_key, entry.rate_key):
            if (wait_list := self._wait_list(key, entry)) and not wait_list.probes:
                return key
        return ""

    def hold(self, entry: QueueEntry, barrier: Barrier, message: str, seconds: float = 0) -> None:
        """Put the entry in a wait list until `wake`, which a timer calls after any `seconds`."""
        wait_list = self._wait_lists.setdefault(barrier, {}).setdefault(entry.kind, _WaitList())
        entry.message = message
        heapq.heappush(wait_list.entries, entry)
        if seconds:
            if wait_list.timer:
                wait_list.timer.cancel()
            wait_list.timer = asyncio.get_running_loop().call_later(seconds, self.wake, barrier)
        wait_list.was_closed |= entry.probing == barrier
        self.end_probe(entry)

    def end_probe(self, entry: QueueEntry) -> None:
        """Unless a probe found the barrier closed, the next batch of probes is twice as large."""
        barrier, entry.probing = entry.probing, ""
        if wait_list := self._wait_list(barrier, entry):
            wait_list.probes -= 1
            if not wait_list.probes:
                wait_list.batch = 1 if wait_list.was_closed else 2 * wait_list.batch
                if not wait_list.was_closed:
                    self._send_probes(barrier, entry.kind)

    def wake(self, barrier: Barrier) -> None:
        """The barrier may have opened."""
        for kind, wait_list in [*self._wait_lists.get(barrier, {}).items()]:
            wait_list.was_closed = False
            if not wait_list.probes:
                self._send_probes(barrier, kind)

    def wake_keys(self) -> None:
        for barrier in [key for key in self._wait_lists if isinstance(key, bytes)]:
            self.wake(barrier)

    def note_capacity(self) -> None:
        if self.by_pool or self.over_share:
            self._on_change()

    def _wait_list(self, barrier: Barrier, entry: QueueEntry) -> _WaitList | None:
        return self._wait_lists[barrier].get(entry.kind) if barrier in self._wait_lists else None

    def _put(self, entry: QueueEntry) -> None:
        entry.message = ""
        heapq.heappush(self.by_pool.setdefault(entry.pool, []), entry)

    def _send_probes(self, barrier: Barrier, kind: _Kind) -> None:
        """The wait list is deleted once it is empty and no probe can return to it."""
        wait_list = self._wait_lists[barrier][kind]
        while wait_list.entries and wait_list.probes < wait_list.batch:
            if not (entry := heapq.heappop(wait_list.entries)).is_dead:
                self._put(entry)
                if isinstance(barrier, bytes):
                    entry.probing, wait_list.probes = barrier, wait_list.probes + 1
        if not wait_list.probes:
            del self._wait_lists[barrier][kind]
            if not self._wait_lists[barrier]:
                del self._wait_lists[barrier]
        self._on_change()

    def _sweep(self) -> None:
        wait_lists = (
            wait_list for some in self._wait_lists.values() for wait_list in some.values()
        )
        heaps = [*self.by_pool.values(), *self.over_share.values()]
        heaps += (wait_list.entries for wait_list in wait_lists)
        for heap in heaps:
            heap[:] = sorted(entry for entry in heap if not entry.is_dead)
        self.by_pool = {pool: queue for pool, queue in self.by_pool.items() if queue}
        self._deaths_until_sweep = _DEAD_ENTRIES_KEPT + len(heaps) + sum(map(len, heaps))


def _hashed(kind: str, key: str) -> bytes:
    return hashlib.sha256(f"{kind}:{key}".encode()).digest()[:16]
