"""Cursors that follow the entries of all runs, in the order of their commits."""

import asyncio
from collections.abc import AsyncGenerator, Hashable, Mapping
from typing import NoReturn

from dagwire_server.base.errors import CursorOutOfRangeError
from dagwire_server.runtime.watch.recent import Recent
from dagwire_server.runtime.watch.subscriptions import Subscriptions
from dagwire_server.store.log import LogEntry, Store

_EVERY_RUN = ()
_READS_AT_ONCE = 4
_ADVANCE_SECONDS = 30
"""A cursor whose filter passes nothing is moved on this often, so that it does not expire."""


class Feed:
    def __init__(self, store: Store, subscriptions: Subscriptions, recent: Recent | None) -> None:
        self.subscriptions = subscriptions
        self.recent = recent
        """Every server's latest commits. A replica has none while it has no cursor."""
        self.catching_up = asyncio.Semaphore(_READS_AT_ONCE)
        """Watchers that are behind take turns, so that other reads do not queue behind them all."""
        self._store = store

    def announce(self, entry: LogEntry) -> None:
        """Wake the cursors whose filters an entry of `recent` may pass."""
        topics = _EVERY_RUN, entry.name, *entry.labels.items()
        self.subscriptions.wake(topics, quiet_until=entry.position - 1)

    async def read_others(self) -> bool:
        """Fill `recent` from the store, once for all cursors. Gives whether there is more."""
        if not self.subscriptions.by_topic:
            self.recent = None
        elif not (recent := self.recent):
            self.recent = Recent(await self._store.head())
            self.subscriptions.wake(self.subscriptions.by_topic)
        else:
            entries, more = await self._store.read_all(recent.head)
            for entry in entries:
                recent.add(entry)
                self.announce(entry)
            return more
        return False

    async def advance_idle_cursors_forever(self) -> NoReturn:
        while True:
            await asyncio.sleep(_ADVANCE_SECONDS)
            if self.recent:
                self.subscriptions.wake(self.subscriptions.by_topic, self.recent.head)

    async def follow(
        self, after: int, horizon: int, name: str, labels: Mapping[str, str]
    ) -> AsyncGenerator[tuple[list[LogEntry], int]]:
        """Pages of the entries after a position, without end, each with how far it reaches.

        `horizon` is how far the log had expired when the cursor was made, and so is not missed.
        """
        topic: Hashable = max(labels.items(), default=name or _EVERY_RUN)
        with self.subscriptions.to(topic) as subscription:
            reported = after
            while True:
                subscription.changed.clear()
                if page := self.recent and self.recent.after_position(after):
                    entries, more = page
                else:
                    async with self.catching_up:
                        entries, more = await self._store.read_all(after)
                    if await self._store.horizon() > max(after, horizon):
                        raise CursorOutOfRangeError("events after this cursor have expired")
                if (after := entries[-1].position if entries else after) > reported:
                    wanted = (e for e in entries if name in ("", e.name))
                    yield [e for e in wanted if labels.items() <= e.labels.items()], after
                    reported = after
                if not more:
                    await subscription.wait()
                    after = max(after, subscription.quiet_until)
