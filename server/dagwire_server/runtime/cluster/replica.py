"""This replica's lease on a namespace, and the notices that the other replicas post."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable
from typing import NoReturn

from dagwire_server.base.limits import DORMANT_SECONDS
from dagwire_server.runtime.clock import Clock, nap
from dagwire_server.store.cluster import POLL, Cluster, LeaseLostError, beat_seconds
from dagwire_server.store.errors import StoreError

logger = logging.getLogger(__name__)

_LEAVING_SECONDS = 2
_ACTIVE_SECONDS = 3
"""How long a namespace counts as busy after anything has happened in it."""


class Replica:
    """It exchanges notices on a timer while the namespace is busy, and otherwise when prompted."""

    def __init__(self, cluster: Cluster, lease_ms: int, clock: Clock) -> None:
        self.number = 0
        self.peers: dict[int, bytes] = {}
        """The others' notices."""
        self.is_in_touch = True
        """Whether the last exchange worked, so that `peers` is current."""
        self._cluster = cluster
        self._clock = clock
        self._lease_ms = lease_ms
        self._pause = beat_seconds(lease_ms / 1000)
        self._is_lost = False
        self._confirmed = asyncio.Event()
        self._woken = asyncio.Event()
        self._has_news = False
        self._active_until = -math.inf
        self._next_wake_time: int | None = None

    async def claim(self, run_id: str) -> int | None:
        """Try to become the run's owner. Gives its owner, or None if there is no such run."""
        return await self._cluster.claim(run_id)

    def exchange_now(self) -> None:
        self._woken.set()

    def hint(self, topic: str, detail: str = "") -> None:
        if self.peers:
            self._cluster.hint(f"{topic}:{detail}" if detail else topic)

    def announce(self) -> None:
        """The notice or the store has changed in a way that the others should hear of at once."""
        self._has_news = True
        self._woken.set()

    @property
    def is_active(self) -> bool:
        return self._clock.monotonic() < self._active_until

    def note_activity(self) -> None:
        if not self.is_active:
            self.announce()
        self._active_until = self._clock.monotonic() + _ACTIVE_SECONDS

    async def join(self, on_hint: Callable[[str], None]) -> None:
        self.number = await self._cluster.join(self._lease_ms, on_hint)
        self._is_lost = False
        self.announce()

    async def leave(self) -> None:
        with contextlib.suppress(StoreError, TimeoutError):  # The lease then runs out.
            await asyncio.wait_for(self._cluster.leave(), _LEAVING_SECONDS)
            self.hint(POLL)

    @property
    def is_sure_of_lease(self) -> bool:
        """A commit proves nothing, since the process may have been frozen after it."""
        return not self._is_lost and self._cluster.is_sure_of_lease

    async def confirm_lease(self) -> bool:
        while not (self.is_sure_of_lease or self._is_lost):
            self._confirmed.clear()
            self._woken.set()
            await self._confirmed.wait()
        return not self._is_lost

    async def exchange_notices_forever(
        self,
        notice: Callable[[], bytes],
        on_exchange: Callable[[], None],
        rejoin: Callable[[], Awaitable[None]],
        is_busy: Callable[[], bool],
    ) -> NoReturn:
        """`rejoin` gives up every run, and then calls `join`."""
        while True:
            was_in_touch, was_busy = self.is_in_touch, is_busy()
            self._woken.clear()
            try:
                if self._is_lost:
                    await rejoin()
                await self._exchange(notice())
                if not was_busy:
                    self._next_wake_time = await self._cluster.next_wake_time()
                self.is_in_touch = True
            except LeaseLostError:
                logger.error("the lease ran out: giving up all runs", extra={"lease": self.number})
                self._is_lost, self.is_in_touch = True, False
                self._woken.set()
                self._confirmed.set()
            except StoreError as error:
                self.is_in_touch = False
                if was_in_touch:
                    logger.error("cannot confirm the lease", extra={"error": str(error)})
            on_exchange()
            while not await nap(self._woken, self._pause):
                if was_busy or is_busy() or not self.is_in_touch or self._has_run_due():
                    break

    def _has_run_due(self) -> bool:
        soon = self._clock.now() + DORMANT_SECONDS * 10**6
        return self._next_wake_time is not None and self._next_wake_time <= soon

    async def _exchange(self, notice: bytes) -> None:
        had_news, self._has_news = self._has_news, False
        try:
            self.peers = await self._cluster.exchange_notices(notice)
        except StoreError:
            self._has_news |= had_news
            raise
        self._confirmed.set()
        if had_news:
            self.hint(POLL)
