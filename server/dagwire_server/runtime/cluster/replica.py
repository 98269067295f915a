"""This server among the others that share its store: its lease, and what they say of themselves."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

from dagwire_server.runtime.clock import nap
from dagwire_server.store.cluster import Cluster, LeaseLostError
from dagwire_server.store.log import StoreError

logger = logging.getLogger(__name__)

_NOTICES = "notices"
_RENEWALS_PER_LEASE = 6
_LEAVING_SECONDS = 2


class Replica:
    """With a store of its own, it has no peers and its lease never ends."""

    def __init__(self, cluster: Cluster | None, lease_ms: int) -> None:
        self.cluster = cluster
        self.number = 0
        self.peers: dict[int, bytes] = {}
        """The others' notices."""
        self.is_in_touch = True
        """Whether the last renewal worked, so that `peers` is current."""
        self._lease_ms = lease_ms
        self._safe_until = 0.0
        self._is_lost = False
        self._renewed = asyncio.Event()
        self._woken = asyncio.Event()
        self._has_news = False
        self._listeners: dict[str, Callable[[str], None]] = {_NOTICES: lambda _: self._woken.set()}
        if cluster:
            cluster.on_hint = self._on_hint

    def listen(self, topic: str, listener: Callable[[str], None]) -> None:
        self._listeners[topic] = listener

    def hint(self, topic: str, detail: str = "") -> None:
        if self.cluster and self.peers:
            self.cluster.hint(f"{topic}:{detail}" if detail else topic)

    def announce(self) -> None:
        """The notice has changed in a way that the others should hear of at once."""
        self._has_news = True
        self._woken.set()

    async def join(self) -> None:
        if self.cluster:
            asked = time.monotonic()
            self.number = await self.cluster.join(self._lease_ms)
            self._safe_until, self._is_lost = asked + self._lease_ms / 1000, False
            self.announce()

    async def leave(self) -> None:
        if self.cluster:
            with contextlib.suppress(StoreError, TimeoutError):  # The lease then runs out.
                await asyncio.wait_for(self.cluster.leave(), _LEAVING_SECONDS)

    @property
    def is_sure_of_lease(self) -> bool:
        """A commit proves nothing, since the process may have been frozen after it."""
        return not self.cluster or time.monotonic() < self._safe_until

    async def confirm_lease(self) -> bool:
        while not (self.is_sure_of_lease or self._is_lost):
            self._renewed.clear()
            self._woken.set()
            await self._renewed.wait()
        return not self._is_lost

    async def renew_forever(
        self,
        cluster: Cluster,
        notice: Callable[[], bytes],
        on_renewal: Callable[[], None],
        start_anew: Callable[[], Awaitable[None]],
    ) -> NoReturn:
        """`start_anew` gives up every run, and then calls `join`."""
        while True:
            was_in_touch = self.is_in_touch
            try:
                if self._is_lost:
                    await start_anew()
                await self._renew(cluster, notice())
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

    async def _renew(self, cluster: Cluster, notice: bytes) -> None:
        asked, had_news, self._has_news = time.monotonic(), self._has_news, False
        self.peers = await cluster.renew(notice)
        self._safe_until = asked + self._lease_ms / 1000
        self._renewed.set()
        if had_news:
            self.hint(_NOTICES)

    def _on_hint(self, hint: str) -> None:
        topic, _, detail = hint.partition(":")
        if listener := self._listeners.get(topic):
            listener(detail)
