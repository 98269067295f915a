"""The order in which lanes of ready nodes are served: by priority, and then each run in turn."""

import asyncio
import hashlib
import heapq
import itertools
from collections.abc import Callable, Iterator
from typing import NoReturn, TypeAlias

from dagwire_server.core.ready import Partition
from dagwire_server.runtime.runs.run import Run

_DEMAND_PLACES = 256
_POLL_SECONDS = 0.5
_DEAD_PLACES_KEPT = 1000

Barrier: TypeAlias = bytes | str
"""The hash of a concurrency key or a rate key, or the name of a type that has no worker."""
_Kind: TypeAlias = tuple[str | None, int, float]
"""A pool, a limit and a rate."""


class QueueEntry:
    """One lane of one run. It is in its pool's queue, in a barrier's line, or being judged."""

    __slots__ = (
        *("concurrency_key", "is_dead", "kind", "partition", "message"),
        *("order", "rate_key", "run", "scouts"),
    )

    def __init__(self, run: Run, partition: Partition) -> None:
        self.run, self.partition = run, partition
        self.kind: _Kind = partition.pool, partition.limit, partition.per_second
        self.is_dead = False
        """Its run has left memory, and `run` is gone, but it has yet to come out of its heap."""
        self.order = 0, 0, 0
        self.concurrency_key = (
            _hashed("concurrency", partition.concurrency_key) if partition.limit else b""
        )
        self.rate_key = _hashed("rate", partition.rate_key) if partition.per_second else b""
        self.message = ""
        """Why it waits, while it is in a line."""
        self.scouts: Barrier = ""
        """The barrier that it has been let out to try."""

    def __lt__(self, other: "QueueEntry") -> bool:
        return self.order < other.order

    @property
    def waiting(self) -> int:
        if self.is_dead or self.run.leaving:
            return 0
        return len(self.run.machine.ready.partitions.get(self.partition, ()))


class _Line:
    """Those of one kind who wait at one barrier. None of them could go if the first cannot.

    Few are let out at a time, since most would be sent back.
    """

    def __init__(self) -> None:
        self.places: list[QueueEntry] = []
        self.scouts = 0
        self.batch = 1
        self.was_closed = False
        """A scout was turned away, and there has been no nudge since."""
        self.timer: asyncio.TimerHandle | None = None


class Queues:
    def __init__(self, on_change: Callable[[], None]) -> None:
        self.by_pool: dict[str | None, list[QueueEntry]] = {}
        self._lines: dict[Barrier, dict[_Kind, _Line]] = {}
        self._on_change = on_change
        self._round = 0
        self._arrivals = itertools.count()
        self._deaths_until_sweep = _DEAD_PLACES_KEPT

    def add(self, place: QueueEntry) -> None:
        self.send_to_back(place)
        self._put(place)

    def send_to_back(self, place: QueueEntry) -> None:
        """A run gets one place in each round, so its many lanes cannot crowd out another's few."""
        run = place.run
        run.round = max(run.round, self._round) + 1
        place.order = -place.partition.priority, run.round, next(self._arrivals)

    def take(self, pool: str | None) -> QueueEntry:
        place = heapq.heappop(queue := self.by_pool[pool])
        if not queue:
            del self.by_pool[pool]
        self._round = max(self._round, place.order[1])
        return place

    def forget(self, run: Run) -> None:
        while run.places:
            _, place = run.places.popitem()
            place.is_dead = True
            del place.run
            self.report_back(place)
            self._deaths_until_sweep -= 1
        if self._deaths_until_sweep < 0:
            self._sweep()

    def demand(self) -> Iterator[tuple[str, int, int]]:
        """For each pool of workers: its highest priority, and roughly how many nodes wait."""
        for pool, queue in self.by_pool.items():
            if pool and (count := sum(place.waiting for place in queue[:_DEMAND_PLACES])):
                yield pool, queue[0].partition.priority, count

    def wanting_room(self) -> set[QueueEntry]:
        """Those that wait for a slot or a worker, and not at a key."""
        lines = (some.values() for at, some in self._lines.items() if isinstance(at, str))
        unserved = (line.places for line in itertools.chain(*lines))
        return {*itertools.chain(*self.by_pool.values(), *unserved)}

    def closed_to(self, place: QueueEntry) -> Barrier:
        """A key at which others of its kind have been turned away, and still wait."""
        for key in () if place.scouts else (place.concurrency_key, place.rate_key):
            if (line := self._line(key, place)) and not line.scouts:
                return key
        return ""

    def hold(self, place: QueueEntry, barrier: Barrier, message: str, seconds: float = 0) -> None:
        """Put it in line until a nudge, which comes by itself if there are `seconds`."""
        line = self._lines.setdefault(barrier, {}).setdefault(place.kind, _Line())
        place.message = message
        heapq.heappush(line.places, place)
        if seconds:
            if line.timer:
                line.timer.cancel()
            line.timer = asyncio.get_running_loop().call_later(seconds, self.nudge, barrier)
        line.was_closed |= place.scouts == barrier
        self.report_back(place)

    def report_back(self, place: QueueEntry) -> None:
        """It has had its try. Unless the barrier was closed, twice as many are let out next."""
        barrier, place.scouts = place.scouts, ""
        if line := self._line(barrier, place):
            line.scouts -= 1
            if not line.scouts:
                line.batch = 1 if line.was_closed else 2 * line.batch
                if not line.was_closed:
                    self._let_out(barrier, place.kind)

    def nudge(self, barrier: Barrier) -> None:
        """The barrier may have opened."""
        for kind, line in [*self._lines.get(barrier, {}).items()]:
            line.was_closed = False
            if not line.scouts:
                self._let_out(barrier, kind)

    def nudge_keys(self) -> None:
        for barrier in [key for key in self._lines if isinstance(key, bytes)]:
            self.nudge(barrier)

    def note_room(self) -> None:
        if self.by_pool:
            self._on_change()

    async def poll_forever(self) -> NoReturn:
        """Another replica's hint that it has given back a key may be lost."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            self.nudge_keys()

    def _line(self, barrier: Barrier, place: QueueEntry) -> _Line | None:
        return self._lines[barrier].get(place.kind) if barrier in self._lines else None

    def _put(self, place: QueueEntry) -> None:
        place.message = ""
        heapq.heappush(self.by_pool.setdefault(place.partition.pool, []), place)

    def _let_out(self, barrier: Barrier, kind: _Kind) -> None:
        """The line is gone once all have left it and no scout can be sent back."""
        line = self._lines[barrier][kind]
        while line.places and line.scouts < line.batch:
            if not (place := heapq.heappop(line.places)).is_dead:
                self._put(place)
                if isinstance(barrier, bytes):
                    place.scouts, line.scouts = barrier, line.scouts + 1
        if not line.scouts:
            del self._lines[barrier][kind]
            if not self._lines[barrier]:
                del self._lines[barrier]
        self._on_change()

    def _sweep(self) -> None:
        lines = (line for some in self._lines.values() for line in some.values())
        heaps = [*self.by_pool.values(), *(line.places for line in lines)]
        for heap in heaps:
            heap[:] = sorted(place for place in heap if not place.is_dead)
        self.by_pool = {pool: queue for pool, queue in self.by_pool.items() if queue}
        self._deaths_until_sweep = _DEAD_PLACES_KEPT + len(heaps) + sum(map(len, heaps))


def _hashed(kind: str, key: str) -> bytes:
    return hashlib.sha256(f"{kind}:{key}".encode()).digest()[:16]
