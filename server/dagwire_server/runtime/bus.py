"""The latest committed batches, and cursors that follow the log through them."""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from itertools import takewhile
from typing import NoReturn

from dagwire_server.errors import CursorOutOfRangeError, NotFoundError, UnavailableError
from dagwire_server.limits import BUS_BATCHES, BUS_BYTES, PAGE_BYTES
from dagwire_server.runtime.clock import nap
from dagwire_server.runtime.replica import Replica
from dagwire_server.store.cluster import Cluster
from dagwire_server.store.interface import LogEntry, Page, Store, StoreError
from dagwire_server.values import quote

_ALL_RUNS = ""
_LOG = "log"
_POLL_SECONDS = 0.1
_WATCHED_SECONDS = 30
"""Other replicas hint at their commits for this long after a watch began."""


def unknown_run(run_id: str) -> NotFoundError:
    return NotFoundError(f"there is no run {quote(run_id)}")


class Subscription:
    def __init__(self, bus: "Bus", topic: str, is_watcher: bool) -> None:
        self.changed = asyncio.Event()
        self.is_watcher = is_watcher
        self.behind_since: float | None = time.monotonic()
        """None while it waits, having read everything."""
        self._bus = bus
        self._topic = topic

    async def wait(self) -> None:
        """Until there may be news since the last wait."""
        if self._bus.is_closed and not self.changed.is_set():
            raise UnavailableError("the server is shutting down: ask again once it is back")
        self.behind_since = None
        await self.changed.wait()
        self.behind_since = time.monotonic()
        self.changed.clear()

    def close(self) -> None:
        subscribers = self._bus.subscribers
        subscribers[self._topic].remove(self)
        if not subscribers[self._topic]:
            del subscribers[self._topic]


class Bus:
    """Nothing is queued for a watcher. It is only woken, and then reads from where it stands:
    here if it has kept up, and from the store if it has not, or if other replicas write too.
    """

    def __init__(self, store: Store, head: int, replica: Replica) -> None:
        self.subscribers: dict[str, set[Subscription]] = {}
        self.is_closed = False
        self.has_far_watchers = False
        self._store = store
        self._replica = replica
        self._recent: deque[LogEntry] = deque()
        self._recent_by_run: dict[str, deque[LogEntry]] = {}
        self._bytes = 0
        self._floor = head
        """Every entry of this server's after this position is in `_recent`."""
        self._last_watched = -math.inf
        self._woken = asyncio.Event()
        replica.listen(_LOG, lambda _: self._woken.set())

    def subscribe(self, topic: str, *, is_watcher: bool = False) -> Subscription:
        if not self.subscribers:
            self._woken.set()
        self.subscribers.setdefault(topic, set()).add(news := Subscription(self, topic, is_watcher))
        self._last_watched = time.monotonic()
        return news

    def was_watched(self) -> bool:
        return bool(self.subscribers) or time.monotonic() < self._last_watched + _WATCHED_SECONDS

    def publish(self, entries: list[LogEntry]) -> None:
        """Add one run's entries, which have been committed."""
        run_id = entries[0].run_id
        self._recent.extend(entries)
        self._recent_by_run.setdefault(run_id, deque()).extend(entries)
        for entry in entries:
            self._bytes += len(entry.events)
        while len(self._recent) > BUS_BATCHES or self._bytes > BUS_BYTES:
            self._drop_oldest()
        if self.subscribers:
            self._wake((run_id, _ALL_RUNS))
        if self.has_far_watchers:
            self._replica.hint(_LOG)

    def let_go(self, run_id: str) -> None:
        """The run has left memory, so another replica may add to it."""
        if self._replica.cluster:
            self._recent_by_run.pop(run_id, None)
            self._wake((run_id,))

    async def follow_others(self, cluster: Cluster) -> NoReturn:
        """Wake the watchers of what other replicas commit."""
        seen = None
        while True:
            await nap(self._woken, _POLL_SECONDS if self.subscribers else _WATCHED_SECONDS)
            with contextlib.suppress(StoreError):
                if not self.subscribers:
                    seen = None
                elif seen is None:
                    seen = await self._store.head()
                    self._wake(self.subscribers)
                else:
                    seen, run_ids = await cluster.changes(seen)
                    self._wake(
                        [*run_ids - self._recent_by_run.keys(), _ALL_RUNS] if run_ids else ()
                    )

    def forget(self, run_id: str) -> None:
        """The run has been deleted. Cursors that had yet to read it here go to the store."""
        if recent := self._recent_by_run.get(run_id):
            newest = recent[-1].position
            while self._floor < newest:
                self._drop_oldest()
        self._wake((run_id,))

    def close(self) -> None:
        """End every stream once it has caught up."""
        self.is_closed = True
        self._wake(self.subscribers)

    async def follow_run(self, run_id: str, after: int) -> AsyncGenerator[list[LogEntry], None]:
        """Pages of a run's log, to its end. The first entry may begin at or before `after`."""
        with contextlib.closing(self.subscribe(run_id, is_watcher=True)) as news:
            recent = self._recent_by_run.get(run_id)
            last = recent[-1] if recent else None
            # A read may have shown the caller a commit that has yet to be published here.
            if last is None or after > last.last_sequence:
                last = await self._store.last_entry(run_id)
            if last is None:
                raise unknown_run(run_id)
            if after > last.last_sequence:
                raise CursorOutOfRangeError(
                    f"after_sequence is {after}, and the run's last event is {last.last_sequence}"
                )
            ended = last.ends_run and after == last.last_sequence
            while True:
                news.changed.clear()
                page = self._recent_of_run(run_id, after)
                entries, more = page or await self._store.read_run(run_id, after)
                if entries:
                    yield entries
                    after, ended = entries[-1].last_sequence, entries[-1].ends_run
                elif not (page or ended or await self._store.last_entry(run_id)):
                    raise CursorOutOfRangeError("the run was deleted before the watch had its end")
                # An ending is the end only if no retry has followed it.
                if not (more or news.changed.is_set()) and ended:
                    return
                if not more:
                    await news.wait()

    async def follow_all(self, after: int, horizon: int) -> AsyncGenerator[list[LogEntry], None]:
        """Pages of every run's entries after a position, without end.

        `horizon` is how far the log had expired when the cursor was made, and so is not missed.
        """
        with contextlib.closing(self.subscribe(_ALL_RUNS, is_watcher=True)) as news:
            while True:
                news.changed.clear()
                if after >= self._floor and not self._replica.cluster:
                    newer = takewhile(lambda entry: entry.position > after, reversed(self._recent))  # noqa: B023
                    entries, more = _first_page([*newer])
                else:
                    entries, more = await self._store.read_all(after)
                    if await self._store.horizon() > max(after, horizon):
                        raise CursorOutOfRangeError("events after this cursor have expired")
                if entries:
                    yield entries
                    after = entries[-1].position
                if not more:
                    await news.wait()

    def _recent_of_run(self, run_id: str, after: int) -> Page | None:
        recent = self._recent_by_run.get(run_id)
        if not recent or recent[0].first_sequence > after + 1:
            return None
        return _first_page([*takewhile(lambda e: e.last_sequence > after, reversed(recent))])

    def _wake(self, topics: Iterable[str]) -> None:
        for topic in topics:
            for news in self.subscribers.get(topic, ()):
                news.changed.set()

    def _drop_oldest(self) -> None:
        entry = self._recent.popleft()
        self._bytes -= len(entry.events)
        self._floor = entry.position
        if (of_run := self._recent_by_run.get(entry.run_id)) and of_run[0] is entry:
            of_run.popleft()
            if not of_run:
                del self._recent_by_run[entry.run_id]


def _first_page(newest_first: list[LogEntry]) -> Page:
    entries, size = [], 0
    while newest_first and size < PAGE_BYTES:
        entries.append(newest_first.pop())
        size += len(entries[-1].events)
    return Page(entries, more=bool(newest_first))
