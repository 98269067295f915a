"""Who waits for which topic. Nothing is queued for subscribers: they are only woken."""

import asyncio
import contextlib
import math
from collections.abc import Hashable, Iterable, Iterator

from dagwire_server.base.errors import UnavailableError
from dagwire_server.runtime.clock import Clock

_MANY_SUBSCRIBERS = 10
_PAUSE_SECONDS_EACH, _LONGEST_PAUSE_SECONDS = 0.0004, 0.04


class Subscription:
    def __init__(
        self, owner: Subscriptions, same_topic: set[Subscription], is_watcher: bool
    ) -> None:
        self.changed = asyncio.Event()
        self.is_watcher = is_watcher
        self.behind_since: float | None = owner.clock.monotonic()
        """None while it waits, having read everything."""
        self.quiet_until = 0
        """Between the start of its last wait and this position in the log, it missed nothing."""
        self._owner = owner
        self._same_topic = same_topic

    def wake(self, quiet_until: int) -> None:
        if not self.changed.is_set():
            self.quiet_until = quiet_until if self.behind_since is None else 0
            self.changed.set()

    async def wait(self) -> None:
        """Wait until something may have changed since the last wait."""
        if self._owner.is_closed and not self.changed.is_set():
            raise UnavailableError("the server is shutting down: ask again once it is back")
        woken, self.behind_since = self.behind_since or 0, None
        # A message costs far more than an event in it, so many subscribers get fewer, fuller ones.
        pause = min(len(self._same_topic) * _PAUSE_SECONDS_EACH, _LONGEST_PAUSE_SECONDS)
        if (
            len(self._same_topic) >= _MANY_SUBSCRIBERS
            and (left := woken + pause - self._owner.clock.monotonic()) > 0
        ):
            await asyncio.sleep(left)
        await self.changed.wait()
        self.behind_since = self._owner.clock.monotonic()
        self.changed.clear()


class Subscriptions:
    def __init__(self, clock: Clock, began: asyncio.Event) -> None:
        """`began` is set when there is a first subscription."""
        self.clock = clock
        self.by_topic: dict[Hashable, set[Subscription]] = {}
        self.is_closed = False
        self.last_use = -math.inf
        self._began = began

    def __iter__(self) -> Iterator[Subscription]:
        return (subscription for some in self.by_topic.values() for subscription in some)

    @contextlib.contextmanager
    def to(self, topic: Hashable, *, is_watcher: bool = True) -> Iterator[Subscription]:
        if not self.by_topic:
            self._began.set()
        same_topic = self.by_topic.setdefault(topic, set())
        same_topic.add(subscription := Subscription(self, same_topic, is_watcher))
        try:
            yield subscription
        finally:
            self.last_use = self.clock.monotonic()
            self.by_topic[topic].remove(subscription)
            if not self.by_topic[topic]:
                del self.by_topic[topic]

    def wake(self, topics: Iterable[Hashable], quiet_until: int = 0) -> None:
        for topic in topics:
            for subscription in self.by_topic.get(topic, ()):
                subscription.wake(quiet_until)

    def close(self) -> None:
        """End every wait once its subscriber has caught up."""
        self.is_closed = True
        self.wake(self.by_topic)
