"""Who waits for news of what. Nothing is queued for them: they are only woken."""

import asyncio
import contextlib
import math
import time
from collections.abc import Hashable, Iterable, Iterator

from dagwire_server.base.errors import UnavailableError

_CROWD = 10
_PAUSE_SECONDS_EACH, _LONGEST_PAUSE_SECONDS = 0.0004, 0.04


class Subscription:
    def __init__(
        self, owner: "Subscriptions", crowd: "set[Subscription]", is_watcher: bool
    ) -> None:
        self.changed = asyncio.Event()
        self.is_watcher = is_watcher
        self.behind_since: float | None = time.monotonic()
        """None while it waits, having read everything."""
        self.quiet_until = 0
        """Between the start of its last wait and this position in the log, it missed nothing."""
        self._owner = owner
        self._crowd = crowd
        """All who share its topic."""

    async def wait(self) -> None:
        """Until there may be news since the last wait."""
        if self._owner.is_closed and not self.changed.is_set():
            raise UnavailableError("the server is shutting down: ask again once it is back")
        woken, self.behind_since = self.behind_since or 0, None
        # A message costs far more than an event in it, so a crowd is sent fewer and fuller ones.
        pause = min(len(self._crowd) * _PAUSE_SECONDS_EACH, _LONGEST_PAUSE_SECONDS)
        if len(self._crowd) >= _CROWD and (left := woken + pause - time.monotonic()) > 0:
            await asyncio.sleep(left)
        await self.changed.wait()
        self.behind_since = time.monotonic()
        self.changed.clear()


class Subscriptions:
    def __init__(self) -> None:
        self.by_topic: dict[Hashable, set[Subscription]] = {}
        self.is_closed = False
        self.last_use = -math.inf
        self.began = asyncio.Event()
        """Set when there is a first one."""

    def __iter__(self) -> Iterator[Subscription]:
        return (news for some in self.by_topic.values() for news in some)

    @contextlib.contextmanager
    def to(self, topic: Hashable, *, is_watcher: bool = True) -> Iterator[Subscription]:
        if not self.by_topic:
            self.began.set()
        crowd = self.by_topic.setdefault(topic, set())
        crowd.add(news := Subscription(self, crowd, is_watcher))
        try:
            yield news
        finally:
            self.last_use = time.monotonic()
            self.by_topic[topic].remove(news)
            if not self.by_topic[topic]:
                del self.by_topic[topic]

    def wake(self, topics: Iterable[Hashable], quiet_until: int = 0) -> None:
        for topic in topics:
            for news in self.by_topic.get(topic, ()):
                if not news.changed.is_set():
                    news.quiet_until = quiet_until if news.behind_since is None else 0
                    news.changed.set()

    def close(self) -> None:
        """End every wait once its subscriber has caught up."""
        self.is_closed = True
        self.wake(self.by_topic)
