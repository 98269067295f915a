"""The latest entries of the log, kept in memory for those who follow it closely."""

from collections import deque
from collections.abc import Iterable
from itertools import takewhile

from dagwire_server.base.limits import BUS_BATCHES, BUS_BYTES, PAGE_BYTES
from dagwire_server.store.log import LogEntry, Page


class Recent:
    def __init__(self, head: int) -> None:
        self.head = self._floor = head
        """It has every entry that it was given after `_floor`, up to `head`."""
        self.by_run: dict[str, deque[LogEntry]] = {}
        self._entries: deque[LogEntry] = deque()
        self._bytes = 0

    def add(self, entry: LogEntry) -> None:
        self._entries.append(entry)
        if entry.run_id not in self.by_run:
            self.by_run[entry.run_id] = deque()
        self.by_run[entry.run_id].append(entry)
        self.head = entry.position
        self._bytes += len(entry.events)
        while len(self._entries) > BUS_BATCHES or self._bytes > BUS_BYTES:
            self._drop_oldest()

    def forget_run(self, run_id: str) -> None:
        """Stop answering `of_run` from the entries so far."""
        self.by_run.pop(run_id, None)

    def drop_through(self, run_id: str) -> None:
        """Drop a run's entries, and so all that are older."""
        while run_id in self.by_run:
            self._drop_oldest()

    def after_position(self, after: int) -> Page | None:
        if after < self._floor:
            return None
        return _first_page(takewhile(lambda e: e.position > after, reversed(self._entries)))

    def of_run(self, run_id: str, after: int) -> Page | None:
        entries = self.by_run.get(run_id)
        if not entries or entries[0].first_sequence > after + 1:
            return None
        return _first_page(takewhile(lambda e: e.last_sequence > after, reversed(entries)))

    def _drop_oldest(self) -> None:
        entry = self._entries.popleft()
        self._bytes -= len(entry.events)
        self._floor = entry.position
        if (of_run := self.by_run.get(entry.run_id)) and of_run[0] is entry:
            of_run.popleft()
            if not of_run:
                del self.by_run[entry.run_id]


def _first_page(newest_first: Iterable[LogEntry]) -> Page:
    left, entries, size = [*newest_first], [], 0
    while left and size < PAGE_BYTES:
        entries.append(left.pop())
        size += len(entries[-1].events)
    return Page(entries, more=bool(left))
