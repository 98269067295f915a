"""Carries each commit to those who wait for it, at this replica and the others."""

import contextlib
import time
from collections.abc import AsyncGenerator
from typing import NoReturn

from dagwire_server.base.errors import CursorOutOfRangeError, NotFoundError
from dagwire_server.base.values import quote
from dagwire_server.runtime.clock import nap
from dagwire_server.runtime.cluster.replica import Replica
from dagwire_server.runtime.watch.feed import Feed
from dagwire_server.runtime.watch.recent import Recent
from dagwire_server.runtime.watch.subscriptions import Subscriptions
from dagwire_server.store.cluster import Cluster
from dagwire_server.store.log import LogEntry, Store, StoreError

_LOG = "log"
_POLL_SECONDS = 0.1
_WATCHED_SECONDS = 30
"""Other replicas go on hinting at their commits for this long after the last watch."""


def unknown_run(run_id: str) -> NotFoundError:
    return NotFoundError(f"there is no run {quote(run_id)}")


class Bus:
    """A watcher reads from where it stands: from memory if it has kept up, or else the store."""

    def __init__(self, store: Store, head: int, replica: Replica) -> None:
        self.runs = Subscriptions()
        self.has_far_watchers = False
        self._store = store
        self._replica = replica
        self._recent = Recent(head)
        """Of this server's commits."""
        self.feed = Feed(store, None if replica.cluster else self._recent)
        self._woken = self.feed.subscriptions.began = self.runs.began
        replica.listen(_LOG, lambda _: self._woken.set())

    def was_watched(self) -> bool:
        since = time.monotonic() - _WATCHED_SECONDS
        return any(s.by_topic or s.last_use > since for s in (self.runs, self.feed.subscriptions))

    def publish(self, entries: list[LogEntry]) -> None:
        """Add one run's entries, which have been committed."""
        for entry in entries:
            self._recent.add(entry)
        if self.runs.by_topic:
            self.runs.wake((entries[0].run_id,))
        if self.feed.subscriptions.by_topic:
            if self._replica.cluster:
                self._woken.set()
            else:
                self.feed.announce(entries[0])
        if self.has_far_watchers:
            self._replica.hint(_LOG)

    def let_go(self, run_id: str) -> None:
        """The run has left memory, so another replica may add to it."""
        if self._replica.cluster:
            self._recent.by_run.pop(run_id, None)
            self.runs.wake((run_id,))

    def forget(self, run_id: str) -> None:
        """The run has been deleted. Cursors that had yet to read it here go to the store."""
        for recent in filter(None, (self._recent, self.feed.recent)):
            recent.drop_through(run_id)
        self.runs.wake((run_id,))

    def close(self) -> None:
        self.runs.close()
        self.feed.subscriptions.close()

    async def follow_others(self, cluster: Cluster) -> NoReturn:
        seen = None
        while True:
            await nap(self._woken, _POLL_SECONDS if self.was_watched() else _WATCHED_SECONDS)
            with contextlib.suppress(StoreError):
                if await self.feed.read_others():
                    self._woken.set()
                if not self.runs.by_topic:
                    seen = None
                elif seen is None:
                    seen = await self._store.head()
                    self.runs.wake(self.runs.by_topic)
                else:
                    seen, run_ids = await cluster.changes(seen)
                    self.runs.wake(run_ids - self._recent.by_run.keys())

    async def follow_run(self, run_id: str, after: int) -> AsyncGenerator[list[LogEntry], None]:
        """Pages of a run's log, to its end. The first entry may begin at or before `after`."""
        with self.runs.to(run_id) as news:
            recent = self._recent.by_run.get(run_id)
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
                page = self._recent.of_run(run_id, after)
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
