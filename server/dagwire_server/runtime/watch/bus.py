"""Carries each of this server's commits to those who wait for it."""

import asyncio
from collections.abc import AsyncGenerator

from dagwire_server.base.errors import CursorOutOfRangeError, NotFoundError
from dagwire_server.base.values import quote
from dagwire_server.runtime.clock import Clock
from dagwire_server.runtime.watch.feed import Feed
from dagwire_server.runtime.watch.recent import Recent
from dagwire_server.runtime.watch.subscriptions import Subscriptions
from dagwire_server.store.log import LogEntry, Store


def unknown_run(run_id: str) -> NotFoundError:
    return NotFoundError(f"there is no run {quote(run_id)}")


class Bus:
    """A watcher is a cursor. It reads from memory if it has kept up, or else from the store."""

    def __init__(self, store: Store, head: int, clock: Clock) -> None:
        self._store = store
        self._recent = Recent(head)
        """This server's latest commits."""
        self._woken = asyncio.Event()
        self.runs = Subscriptions(clock, self._woken)
        self.feed = self._make_feed(Subscriptions(clock, self._woken))

    def publish(self, entries: list[LogEntry]) -> None:
        """Add one run's entries, which have been committed."""
        for entry in entries:
            self._recent.add(entry)
        if self.runs.by_topic:
            self.runs.wake((entries[0].run_id,))
        if self.feed.subscriptions.by_topic:
            self._tell_feed(entries[0])

    def release_run(self, run_id: str) -> None:
        """The run has left memory. Its recent entries stay valid, since nobody else adds to it."""

    def forget(self, run_id: str) -> None:
        """The run has been deleted. Cursors that had yet to read it here go to the store."""
        for recent in filter(None, (self._recent, self.feed.recent)):
            recent.drop_through(run_id)
        self.runs.wake((run_id,))

    def close(self) -> None:
        self.runs.close()
        self.feed.subscriptions.close()

    async def follow_run(self, run_id: str, after: int) -> AsyncGenerator[list[LogEntry]]:
        """Pages of a run's log, to its end. The first entry may begin at or before `after`."""
        with self.runs.to(run_id) as subscription:
            recent = self._recent.by_run.get(run_id)
            last = recent[-1] if recent else None
            # A read may have shown the caller a commit that has yet to be published here.
            if last is None or after > last.last_sequence:
                async with self.feed.catching_up:
                    last = await self._store.last_entry(run_id)
            if last is None:
                raise unknown_run(run_id)
            if after > last.last_sequence:
                raise CursorOutOfRangeError(
                    f"after_sequence is {after}, and the run's last event is {last.last_sequence}"
                )
            ended = last.ends_run and after == last.last_sequence
            while True:
                subscription.changed.clear()
                page = self._recent.of_run(run_id, after)
                entries, more = page or await self._read_behind(run_id, after)
                if entries:
                    yield entries
                    after, ended = entries[-1].last_sequence, entries[-1].ends_run
                elif not (page or ended or await self._store.last_entry(run_id)):
                    raise CursorOutOfRangeError("the run was deleted before the watch had its end")
                # An ending is the end only if no retry has followed it.
                if not (more or subscription.changed.is_set()) and ended:
                    return
                if not more:
                    await subscription.wait()

    async def _read_behind(self, run_id: str, after: int) -> tuple[list[LogEntry], bool]:
        async with self.feed.catching_up:
            return await self._store.read_run(run_id, after)

    def _make_feed(self, subscriptions: Subscriptions) -> Feed:
        return Feed(self._store, subscriptions, self._recent)

    def _tell_feed(self, entry: LogEntry) -> None:
        self.feed.announce(entry)
