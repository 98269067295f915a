"""What a replica tells the others, and what it does as they, or its own lease, come and go."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NoReturn

import msgspec

from dagwire_server.runtime.cluster.replica import Replica
from dagwire_server.runtime.committer import Committer
from dagwire_server.runtime.runs.command_router import CommandRouter
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.runtime.watch.bus import Bus
from dagwire_server.runtime.workers.connections import WorkerConnections
from dagwire_server.runtime.workers.leases import WorkerLeases
from dagwire_server.runtime.workers.messages import Presence
from dagwire_server.store.cluster import Cluster


class _Notice(msgspec.Struct):
    has_watchers: bool = False
    workers: list[Presence] = []


_read_notice = msgspec.msgpack.Decoder(_Notice).decode


@dataclass
class Membership:
    replica: Replica
    committer: Committer
    run_cache: RunCache
    sender: CommandRouter
    leases: WorkerLeases
    connections: WorkerConnections
    bus: Bus
    on_touch: Callable[[], None]
    """Called when the replica loses touch with the store, and when it is back."""
    _was_in_touch: bool = True
    _peers: set[int] = field(default_factory=set)

    async def keep_forever(self, cluster: Cluster) -> NoReturn:
        await self.replica.renew_forever(cluster, self._notice, self._on_renewal, self._start_anew)

    def _notice(self) -> bytes:
        workers = [session.presence() for session in self.connections.sessions.values()]
        return msgspec.msgpack.encode(_Notice(self.bus.was_watched(), workers))

    def _on_renewal(self) -> None:
        replica = self.replica
        if replica.is_in_touch != self._was_in_touch:
            self._was_in_touch = replica.is_in_touch
            self.on_touch()
        notices = {peer: _read_notice(text) for peer, text in replica.peers.items() if text}
        self.bus.has_far_watchers = any(notice.has_watchers for notice in notices.values())
        self.leases.see_peers({peer: notice.workers for peer, notice in notices.items()})
        before, self._peers = self._peers, {*replica.peers}
        if gone := before - self._peers:
            self.sender.give_up_on(gone)
            self.run_cache.look_for_runs()

    async def _start_anew(self) -> None:
        async with self.committer.turn:
            self.committer.drop_all("this replica has lost its lease")
            await self.replica.join()
