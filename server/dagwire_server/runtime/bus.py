"""The latest committed batches, and cursors that follow the log through them."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Iterator
from itertools import takewhile

from dagwire_server.errors import CursorOutOfRangeError, NotFoundError, UnavailableError
from dagwire_server.limits import BUS_BATCHES, BUS_BYTES, PAGE_BYTES
from dagwire_server.store.interface import LogEntry, Page, Store
from dagwire_server.values import quote

_ALL_RUNS = ""


def unknown_run(run_id: str) -> NotFoundError:
    return NotFoundError(f"there is no run {quote(run_id)}")


class Bus:
    """Nothing is queued for a watcher. It is only woken, and then reads from where it stands:
    here if it has kept up, and from the store if it has not.
    """

    def __init__(self, store: Store, head: int) -> None:
        self.head = head
        self._store = store
        self._recent: deque[LogEntry] = deque()
        self._recent_by_run: dict[str, deque[LogEntry]] = {}
        self._bytes = 0
        self._floor = head
        """Every entry after this position is in `_recent`."""
        self._wakers: dict[str, set[asyncio.Event]] = {}
        self._closed = False

    def publish(self, entries: list[LogEntry]) -> None:
        """Add one run's entries, which have been committed."""
        run_id = entries[0].run_id
        self._recent.extend(entries)
        self._recent_by_run.setdefault(run_id, deque()).extend(entries)
        for entry in entries:
            self._bytes += len(entry.events)
        self.head = entries[-1].position
        while len(self._recent) > BUS_BATCHES or self._bytes > BUS_BYTES:
            self._drop_oldest()
        if self._wakers:
            for topic in (run_id, _ALL_RUNS):
                for waker in self._wakers.get(topic, ()):
                    waker.set()

    def forget(self, run_id: str) -> None:
        """The run has been deleted. Cursors that had yet to read it here go to the store."""
        if recent := self._recent_by_run.get(run_id):
            newest = recent[-1].position
            while self._floor < newest:
                self._drop_oldest()
        for waker in self._wakers.get(run_id, ()):
            waker.set()

    def close(self) -> None:
        """End every stream once it has caught up."""
        self._closed = True
        for wakers in self._wakers.values():
            for waker in wakers:
                waker.set()

    async def follow_run(self, run_id: str, after: int) -> AsyncGenerator[list[LogEntry], None]:
        """Pages of a run's log, to its end. The first entry may begin at or before `after`."""
        with self._subscription(run_id) as changed:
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
                changed.clear()
                page = self._recent_of_run(run_id, after)
                entries, more = page or await self._store.read_run(run_id, after)
                if entries:
                    yield entries
                    after, ended = entries[-1].last_sequence, entries[-1].ends_run
                elif not (page or ended or await self._store.last_entry(run_id)):
                    raise CursorOutOfRangeError("the run was deleted before the watch had its end")
                # An ending is the end only if no retry has followed it.
                if not (more or changed.is_set()) and ended:
                    return
                if not more:
                    await self._wait(changed)

    async def follow_all(self, after: int, horizon: int) -> AsyncGenerator[list[LogEntry], None]:
        """Pages of every run's entries after a position, without end.

        `horizon` is how far the log had expired when the cursor was made, and so is not missed.
        """
        with self._subscription(_ALL_RUNS) as changed:
            while True:
                changed.clear()
                if after >= self._floor:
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
                    await self._wait(changed)

    def _recent_of_run(self, run_id: str, after: int) -> Page | None:
        recent = self._recent_by_run.get(run_id)
        if not recent or recent[0].first_sequence > after + 1:
            return None
        return _first_page([*takewhile(lambda e: e.last_sequence > after, reversed(recent))])

    async def _wait(self, changed: asyncio.Event) -> None:
        if self._closed and not changed.is_set():
            raise UnavailableError("the server is shutting down: resume the watch once it is back")
        await changed.wait()

    @contextlib.contextmanager
    def _subscription(self, topic: str) -> Iterator[asyncio.Event]:
        changed = asyncio.Event()
        self._wakers.setdefault(topic, set()).add(changed)
        try:
            yield changed
        finally:
            self._wakers[topic].remove(changed)
            if not self._wakers[topic]:
                del self._wakers[topic]

    def _drop_oldest(self) -> None:
        entry = self._recent.popleft()
        self._bytes -= len(entry.events)
        self._floor = entry.position
        of_run = self._recent_by_run[entry.run_id]
        of_run.popleft()
        if not of_run:
            del self._recent_by_run[entry.run_id]


def _first_page(newest_first: list[LogEntry]) -> Page:
    entries, size = [], 0
    while newest_first and size < PAGE_BYTES:
        entries.append(newest_first.pop())
        size += len(entries[-1].events)
    return Page(entries, more=bool(newest_first))
