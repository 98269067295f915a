"""A store in memory, with delays. It loses the answers to commits."""

import asyncio
import itertools
from collections import defaultdict

from dagwire_server.store.errors import StoreError
from dagwire_server.store.limiter import KeyState, LimitGrant, acquire, holders_of, keys_of
from dagwire_server.store.log import Page


class Database:
    def __init__(self, clock):
        self.clock = clock
        self.loss = 0
        """The share of messages, hints and commits' answers that is lost."""
        self.log = defaultdict(list)
        self.positions = itertools.count(1)
        self.plans, self.records, self.owners, self.node_types = {}, {}, {}, {}
        self.checkpoints = {}
        self.holders, self.keys = {}, defaultdict(KeyState)
        self.replicas, self.numbers = {}, itertools.count(1)

    def loses(self):
        return self.clock.random.random() < self.loss

    def is_free(self, run_id):
        return self.owners[run_id] not in self.replicas or self.records[run_id].wake_time != 0


class SimulatedStore:
    """One server's connection. It is also its own metadata store."""

    def __init__(self, database):
        self.db = database
        self.is_cut_off = False
        self.metadata_store = self
        self.blobs = None
        self.cluster = None

    async def travel(self):
        await asyncio.sleep(self.db.clock.random.uniform(0.001, 0.01))
        if self.is_cut_off:
            raise StoreError("no connection")

    async def append(self, appends, *, resend):
        await self.travel()
        if not resend or self._landed[0] is not appends:
            self._landed = appends, [self._append(each) for each in appends]
        await self.travel()
        if self.db.loses() and self.db.loses():
            raise StoreError("the commit got no answer")
        return self._landed[1]

    _landed = None, None

    def _append(self, append):
        db, run_id = self.db, append.run_id
        if append.plan:
            db.plans[run_id], db.owners[run_id] = append.plan, self._number
        if append.writes and not self._owns(run_id):
            return StoreError("the run is another replica's")
        for entry in append.entries:
            last = db.log[run_id][-1].last_sequence if db.log[run_id] else 0
            assert entry.first_sequence == last + 1, "two servers wrote one run"
            entry.position = next(db.positions)
            db.log[run_id].append(entry)
        if append.checkpoint:
            db.checkpoints[run_id] = append.checkpoint
        if append.record:
            db.records[run_id] = append.record
        for node_id in append.releasing:
            db.holders.pop((run_id, node_id), None)
        if append.hands_over:
            db.owners[run_id] = None
        return None

    @property
    def _number(self):
        return self.cluster.number if self.cluster else 0

    def _owns(self, run_id):
        has_lease = not self.cluster or self._number in self.db.replicas
        return has_lease and self.db.owners[run_id] == self._number

    async def admit(self, requests, now):
        await self.travel()
        db, own = self.db, [each for each in requests if self._owns(each.run_id)]
        keys = {key: db.keys[key] for key in keys_of(own)}
        for key, state in keys.items():
            state.holders = [*db.holders.values()].count(key)
        grants = acquire(own, keys, db.clock.now(), self._number)
        db.holders |= {(run_id, node_id): key for run_id, node_id, key in holders_of(own, grants)}
        return [grants[own.index(each)] if each in own else LimitGrant(0) for each in requests]

    async def held_keys(self, run_id):
        return {node_id: key for (of, node_id), key in self.db.holders.items() if of == run_id}

    async def due_runs(self, time, types):
        await self.travel()
        wake_times = ((run_id, record.wake_time) for run_id, record in self.db.records.items())
        due = (run_id for run_id, at in wake_times if at is not None and at <= time)
        return [run_id for run_id in due if self.db.is_free(run_id)]

    async def read_run(self, run_id, after):
        await self.travel()
        return Page([each for each in self.db.log[run_id] if each.last_sequence > after], False)

    async def head(self):
        return max((some[-1].position for some in self.db.log.values() if some), default=0)

    async def read_plan(self, run_id):
        return self.db.plans.get(run_id)

    async def read_record(self, run_id):
        return self.db.records.get(run_id)

    async def find_request(self, request_id):
        return None

    async def read_checkpoint(self, run_id):
        return self.db.checkpoints.get(run_id)

    async def collect(self, before):
        return None

    async def first_schedule(self):
        return None

    async def read_node_types(self):
        return dict(self.db.node_types)

    async def save_node_types(self, definitions):
        self.db.node_types |= definitions
