"""The topology of a replica: its parts, and what it does as peers and its lease come and go."""

import asyncio
import contextlib
from functools import partial
from typing import NoReturn

import msgspec

from dagwire_server.runtime.availability import Availability
from dagwire_server.runtime.clock import nap
from dagwire_server.runtime.cluster.bus import LOG_HINT, ClusterBus
from dagwire_server.runtime.cluster.command_router import Answered, ClusterCommandRouter, Forwarded
from dagwire_server.runtime.cluster.directory import ClusterDirectory
from dagwire_server.runtime.cluster.links import Finished, Updated
from dagwire_server.runtime.cluster.placement import Adopt, Placement
from dagwire_server.runtime.cluster.replica import Replica
from dagwire_server.runtime.cluster.run_cache import ClusterRunCache
from dagwire_server.runtime.cluster.transport import Handlers, PeerTransport
from dagwire_server.runtime.committer import Committer
from dagwire_server.runtime.peers import FREE_RUNS_HINT, NODE_TYPES_HINT, RELEASED_KEY_HINT
from dagwire_server.runtime.services.templates import ScheduleTiming
from dagwire_server.runtime.topology import CommonParts, Loop
from dagwire_server.runtime.workers.leases import WorkerLeases
from dagwire_server.runtime.workers.messages import Presence
from dagwire_server.runtime.workers.types import WorkerTypes
from dagwire_server.store.cluster import NEW_MESSAGES, POLL, Cluster
from dagwire_server.store.errors import StoreError

_KEY_POLL_SECONDS = 0.5
_TYPE_POLL_SECONDS = 5
_FLUSH_SECONDS = 1
_SCHEDULE_POLL_SECONDS = 3600
"""Each exchange of notices also makes it look at the schedules."""
_REFUSAL_GRACE_MICROS = 3_000_000
"""Another replica may have a plugin that a schedule needs and this one lacks."""


class _Notice(msgspec.Struct):
    """What a replica tells the others in each exchange of notices."""

    has_watchers: bool = False
    workers: list[Presence] = []
    is_active: bool = False
    """While any replica is, all of them poll the namespace."""
    load: int | None = None
    """None if it takes no new runs."""


_read_notice = msgspec.msgpack.Decoder(_Notice).decode


class ClusterMember:
    def __init__(self, cluster: Cluster, parts: CommonParts) -> None:
        store, clock = parts.store, parts.clock
        self.peers = replica = Replica(cluster, parts.compiler.limits.replica_lease_ms, clock)
        self._transport = transport = PeerTransport(cluster, replica)
        self.availability = Availability(replica, parts.on_readiness)
        self.bus = ClusterBus(replica, store, parts.head, clock)
        self.schedule_timing = ScheduleTiming(
            _SCHEDULE_POLL_SECONDS, _REFUSAL_GRACE_MICROS, announce=replica.announce
        )
        self._placement = Placement(clock)
        self.run_cache = ClusterRunCache(
            replica,
            transport,
            self._placement,
            store,
            parts.history,
            parts.compiler,
            parts.secrets,
            parts.dirty.add,
            self.availability,
            clock,
        )
        self.router = ClusterCommandRouter(store, self.run_cache, transport)
        self.directory = ClusterDirectory(replica, transport, parts.queues)
        self._cluster = cluster
        self._queues = parts.queues
        self._types_changed = asyncio.Event()
        self._types_may_have_changed = False
        self._peers_are_active = False
        self._was_in_touch = True
        self._known_peers: set[int] = set()
        self._wakers = {
            NEW_MESSAGES: transport.wake_receiver,
            LOG_HINT: self.bus.wake,
            POLL: replica.exchange_now,
            FREE_RUNS_HINT: self.run_cache.look_for_runs,
            NODE_TYPES_HINT: self._types_changed.set,
        }

    async def join(
        self, committer: Committer, leases: WorkerLeases, worker_types: WorkerTypes
    ) -> list[Loop]:
        await self.peers.join(self._on_hint)
        handlers: Handlers = {
            Forwarded: self.router.on_forwarded,
            Adopt: self._on_adopt,
            Answered: self.router.on_answered,
            Updated: lambda _, each: leases.on_update(each.worker_id, each.key, each.update),
            Finished: lambda _, each: leases.on_result(each.worker_id, each.key, each.result),
            **self.directory.handlers(),
        }
        on_exchange, rejoin = partial(self._on_exchange, leases), partial(self._rejoin, committer)
        return [
            self.peers.exchange_notices_forever(self._notice, on_exchange, rejoin, self._is_busy),
            self.run_cache.adopt_forever(),
            self._transport.send_forever(),
            self._transport.receive_forever(handlers),
            self.bus.follow_others(self._cluster),
            self._poll_keys_forever(),
            self._poll_types_forever(worker_types),
        ]

    def drain(self) -> None:
        self.peers.announce()
        for run in self.run_cache.runs.values():
            run.leave()

    def abandon_requests(self) -> None:
        self.router.give_up_on(None)

    async def leave(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._transport.flush(), _FLUSH_SECONDS)
        await self.peers.leave()

    def _on_hint(self, hint: str) -> None:
        topic, _, detail = hint.partition(":")
        if topic == RELEASED_KEY_HINT:
            self._queues.wake(bytes.fromhex(detail))
        elif wake := self._wakers.get(topic):
            wake()

    def _notice(self) -> bytes:
        workers = [session.presence() for session in self.directory.sessions.values()]
        load = None if self.availability.is_draining else self.run_cache.weight
        notice = _Notice(self.bus.was_watched(), workers, self.peers.is_active, load)
        return msgspec.msgpack.encode(notice)

    def _is_busy(self) -> bool:
        sessions = self.directory.sessions.values()
        has_attempts = any(session.running or session.draining for session in sessions)
        if self.run_cache.runs or has_attempts or self.bus.was_watched():
            self.peers.note_activity()
        return self.peers.is_active or self._peers_are_active

    def _on_adopt(self, _sender: int, message: Adopt) -> None:
        # Whoever submitted the run may be waiting for it at the sender.
        self.bus.see_peers(have_watchers=True)
        self.run_cache.adopt(message.run_id)

    def _on_exchange(self, leases: WorkerLeases) -> None:
        replica = self.peers
        if replica.is_in_touch != self._was_in_touch:
            self._was_in_touch = replica.is_in_touch
            self.availability.report()
        notices = {peer: _read_notice(text) for peer, text in replica.peers.items() if text}
        self.bus.see_peers(have_watchers=any(notice.has_watchers for notice in notices.values()))
        self._peers_are_active = any(notice.is_active for notice in notices.values())
        self._placement.see_peers(
            {peer: notice.load for peer, notice in notices.items() if notice.load is not None}
        )
        workers = {peer: notice.workers for peer, notice in notices.items()}
        for presence in self.directory.see_peers(workers):
            leases.on_arrival(presence)
        before, self._known_peers = self._known_peers, {*replica.peers}
        if gone := before - self._known_peers:
            self.router.give_up_on(gone)
            replica.note_activity()
        self._poll()

    def _poll(self) -> None:
        """Look for whatever a lost hint would have told."""
        self._transport.wake_receiver()
        self.run_cache.look_for_runs()
        self.schedule_timing.woken.set()
        self._types_may_have_changed = True

    async def _rejoin(self, committer: Committer) -> None:
        async with committer.turn:
            committer.drop_all("this replica has lost its lease")
            await self.peers.join(self._on_hint)

    async def _poll_keys_forever(self) -> NoReturn:
        """Another replica's hint that it has released a key may be lost."""
        while True:
            await asyncio.sleep(_KEY_POLL_SECONDS)
            self._queues.wake_keys()

    async def _poll_types_forever(self, worker_types: WorkerTypes) -> NoReturn:
        while True:
            if await nap(self._types_changed, _TYPE_POLL_SECONDS) or self._types_may_have_changed:
                self._types_may_have_changed = False
                with contextlib.suppress(StoreError):
                    await worker_types.refresh()
