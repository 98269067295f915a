"""A replica's event bus, which also follows the other replicas' commits through the store."""

import contextlib
from typing import NoReturn

from dagwire_server.runtime.clock import Clock, nap
from dagwire_server.runtime.cluster.replica import Replica
from dagwire_server.runtime.watch.bus import Bus
from dagwire_server.runtime.watch.feed import Feed
from dagwire_server.runtime.watch.subscriptions import Subscriptions
from dagwire_server.store.cluster import Cluster
from dagwire_server.store.errors import StoreError
from dagwire_server.store.log import LogEntry, Store

LOG_HINT = "log"
_POLL_SECONDS = 0.1
_WATCHED_SECONDS = 30
"""Other replicas go on hinting at their commits for this long after the last watch."""


class ClusterBus(Bus):
    def __init__(self, replica: Replica, store: Store, head: int, clock: Clock) -> None:
        super().__init__(store, head, clock)
        self._replica = replica
        self._clock = clock
        self._peers_watch = False

    def was_watched(self) -> bool:
        since = self._clock.monotonic() - _WATCHED_SECONDS
        return any(s.by_topic or s.last_use > since for s in (self.runs, self.feed.subscriptions))

    def see_peers(self, *, have_watchers: bool) -> None:
        self._peers_watch = have_watchers

    def wake(self) -> None:
        self._woken.set()

    def publish(self, entries: list[LogEntry]) -> None:
        super().publish(entries)
        if self._peers_watch:
            self._replica.hint(LOG_HINT)

    def release_run(self, run_id: str) -> None:
        """Another replica may now add to the run, so its watchers must read the store."""
        self._recent.forget_run(run_id)
        self.runs.wake((run_id,))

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

    def _make_feed(self, subscriptions: Subscriptions) -> Feed:
        return Feed(self._store, subscriptions, None)

    def _tell_feed(self, entry: LogEntry) -> None:
        """Only the store has the order of all replicas' commits, so the feed reads it there."""
        self._woken.set()
