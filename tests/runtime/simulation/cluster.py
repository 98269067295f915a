"""The simulated store as replicas share it. It loses messages and hints."""

import asyncio
from operator import attrgetter

from dagwire_server.store.cluster import (
    NEW_MESSAGES,
    POLL,
    STUCK_LEASES,
    LeaseLostError,
    PeerMessage,
)
from dagwire_server.store.errors import StoreError
from dagwire_server.store.log import Page
from tests.runtime.simulation.database import SimulatedStore

_BEAT_SECONDS = 0.5
_NAMESPACES = 10
"""The simulated one gets its turn to poll as if the server had this many."""


class SharedStore(SimulatedStore):
    def __init__(self, database):
        super().__init__(database)
        self.cluster = SimulatedCluster(self)

    async def horizon(self):
        return 0

    async def read_all(self, after):
        await self.travel()
        later = [each for some in self.db.log.values() for each in some if each.position > after]
        return Page(sorted(later, key=attrgetter("position")), False)


class SimulatedCluster:
    def __init__(self, store):
        self.number, self.notice, self.inbox = 0, b"", []
        self.renewals = 0
        self._store, self._db, self._travel = store, store.db, store.travel
        self._seen = set()

    @property
    def is_sure_of_lease(self):
        return self._db.clock.monotonic() < self.expiry

    async def join(self, lease_ms, on_hint):
        await self._travel()
        if not self.number:
            asyncio.get_running_loop().call_later(_BEAT_SECONDS, self._beat)
        self.number, self._lease_seconds = next(self._db.numbers), lease_ms / 1000
        self._progress = self._db.clock.monotonic()
        self.expiry = self._progress + self._lease_seconds
        self.inbox, self.on_hint = [], on_hint
        self._db.replicas[self.number] = self
        return self.number

    def _beat(self):
        db, now = self._db, self._db.clock.monotonic()
        is_stuck = now - self._progress > STUCK_LEASES * self._lease_seconds
        before, self._seen = self._seen, set()
        if self.number in db.replicas and not (self._store.is_cut_off or is_stuck):
            self.expiry = now + self._lease_seconds
            db.replicas = {at: each for at, each in db.replicas.items() if each.expiry > now}
            self._seen = {*db.replicas}
        has_turn = not db.clock.random.randrange(_NAMESPACES)
        if has_turn or before - self._seen or (self._seen and not before):
            self.on_hint(POLL)
        else:
            self._progress = now  # Another namespace has had its turn.
        asyncio.get_running_loop().call_later(_BEAT_SECONDS, self._beat)

    async def exchange_notices(self, notice):
        await self._travel_with_lease()
        self.notice, self._progress = notice, self._db.clock.monotonic()
        self.expiry = self._progress + self._lease_seconds
        self.renewals += 1
        return {at: each.notice for at, each in self._db.replicas.items() if each is not self}

    async def next_wake_time(self):
        await self._travel()
        times = (record.wake_time for record in self._db.records.values())
        return min(filter(None, times), default=None)

    async def leave(self):
        await self._travel()
        self._db.replicas.pop(self.number, None)

    async def claim(self, run_id):
        await self._travel_with_lease()
        if self._db.is_free(run_id):
            self._db.owners[run_id], self._db.records[run_id].wake_time = self.number, 0
        return self._db.owners[run_id]

    async def send(self, messages):
        await self._travel_with_lease()
        if self._db.loses():
            raise StoreError("the messages were lost")
        for number, body in messages:
            if (peer := self._db.replicas.get(number)) and not self._db.loses():
                peer.inbox.append(PeerMessage(self.number, body))
                self._hint(peer, NEW_MESSAGES)

    async def receive(self):
        await self._travel()
        messages, self.inbox = self.inbox, []
        return messages

    def hint(self, topic):
        for peer in self._db.replicas.values():
            if peer is not self:
                self._hint(peer, topic)

    def _hint(self, peer, topic):
        if not self._db.loses():
            asyncio.get_running_loop().call_later(0.002, peer.on_hint, topic)

    async def _travel_with_lease(self):
        await self._travel()
        if self.number not in self._db.replicas:
            raise LeaseLostError("this replica has no lease")
