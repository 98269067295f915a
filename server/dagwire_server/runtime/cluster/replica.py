"""This replica's lease on the shared store, and the notices that the other replicas post."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import NoReturn

from dagwire_server.runtime.clock import Clock, nap
from dagwire_server.store.cluster import Cluster, LeaseLostError
from dagwire_server.store.errors import StoreError

logger = logging.getLogger(__name__)

NOTICES_HINT = "notices"
_RENEWALS_PER_LEASE = 6
_LEAVING_SECONDS = 2


class Replica:
    def __init__(self, cluster: Cluster, lease_ms: int, clock: Clock) -> None:
        self.number = 0
        self.peers: dict[int, bytes] = {}
        """The others' notices."""
        self.is_in_touch = True
        """Whether the last renewal worked, so that `peers` is current."""
        self._cluster = cluster
        self._clock = clock
        self._lease_ms = lease_ms
        self._safe_until = 0.0
        self._is_lost = False
        self._renewed = asyncio.Event()
        self._woken = asyncio.Event()
        self._has_news = False

    async def claim(self, run_id: str) -> int | None:
        """Try to become the run's owner. Gives its owner, or None if there is no such run."""
        return await self._cluster.claim(run_id)

    def renew_now(self) -> None:
        self._woken.set()

    def hint(self, topic: str, detail: str = "") -> None:
        if self.peers:
            self._cluster.hint(f"{topic}:{detail}" if detail else topic)

    def announce(self) -> None:
        """The notice has changed in a way that the others should hear of at once."""
        self._has_news = True
        self._woken.set()

    async def join(self) -> None:
        asked = self._clock.monotonic()
        self.number = await self._cluster.join(self._lease_ms)
        self._safe_until, self._is_lost = asked + self._lease_ms / 1000, False
        self.announce()

    async def leave(self) -> None:
        with contextlib.suppress(StoreError, TimeoutError):  # The lease then runs out.
            await asyncio.wait_for(self._cluster.leave(), _LEAVING_SECONDS)

    @property
    def is_sure_of_lease(self) -> bool:
        """A commit proves nothing, since the process may have been frozen after it."""
        return self._clock.monotonic() < self._safe_until

    async def confirm_lease(self) -> bool:
        while not (self.is_sure_of_lease or self._is_lost):
            self._renewed.clear()
            self._woken.set()
            await self._renewed.wait()
        return not self._is_lost

    async def renew_forever(
        self,
        notice: Callable[[], bytes],
        on_renewal: Callable[[], None],
        rejoin: Callable[[], Awaitable[None]],
    ) -> NoReturn:
        """`rejoin` gives up every run, and then calls `join`."""
        while True:
            was_in_touch = self.is_in_touch
            try:
                if self._is_lost:
                    await rejoin()
                await self._renew(notice())
                self.is_in_touch = True
            except LeaseLostError:
                logger.error("the lease ran out: giving up all runs", extra={"lease": self.number})
                self._is_lost, self._safe_until, self.is_in_touch = True, 0, False
                self._woken.set()
                self._renewed.set()
            except StoreError as error:
                self.is_in_touch = False
                if was_in_touch:
                    logger.error("cannot renew the lease", extra={"error": str(error)})
            on_renewal()
            await nap(self._woken, self._lease_ms / 1000 / _RENEWALS_PER_LEASE)

    async def _renew(self, notice: bytes) -> None:
        asked, had_news, self._has_news = self._clock.monotonic(), self._has_news, False
        self.peers = await self._cluster.renew(notice)
        self._safe_until = asked + self._lease_ms / 1000
        self._renewed.set()
        if had_news:
            self.hint(NOTICES_HINT)
