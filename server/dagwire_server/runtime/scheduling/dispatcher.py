"""Decides which ready nodes start: those whose turn it is, with a slot and within their limits."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from dagwire_server.base.limits import STEP_NODES
from dagwire_server.base.values import quote
from dagwire_server.core.commands import Queue, StartReady
from dagwire_server.core.ready import SERVER, Partition
from dagwire_server.runtime.clock import Clock
from dagwire_server.runtime.peers import RELEASED_KEY_HINT, Peers
from dagwire_server.runtime.runs.run import Run
from dagwire_server.runtime.scheduling.launcher import Launcher
from dagwire_server.runtime.scheduling.pools import (
    NETWORK,
    Pool,
    PoolName,
    ServerSlots,
    Slot,
    WorkerPools,
)
from dagwire_server.runtime.scheduling.queues import Barrier, QueueEntry, Queues
from dagwire_server.store.errors import StoreError
from dagwire_server.store.limiter import LimitGrant, LimitRequest
from dagwire_server.store.log import Store

logger = logging.getLogger(__name__)

_REQUESTED_NODES = 1000
_NETWORK_CALLS_PER_TURN = 32
"""Each call's first step runs before the loop turns to anything else, so they start in groups."""
_STORE_RETRY_MICROS = 250_000


class _Pending(NamedTuple):
    entry: QueueEntry
    request: LimitRequest
    slots: list[Slot]
    """These are reserved for its nodes until the limiter has answered."""


class Dispatcher:
    """A node with a concurrency key or a rate takes two turns. The limiter is asked after the first
    turn's commit, when the store has the run and every earlier release. It starts in the second.
    """

    def __init__(
        self,
        store: Store,
        peers: Peers,
        slots: ServerSlots,
        workers: WorkerPools,
        queues: Queues,
        launcher: Launcher,
        clock: Clock,
        wake: Callable[[], None],
    ) -> None:
        self._pending: list[_Pending] = []
        self.forget = queues.forget
        self._store = store
        self._peers = peers
        self._launcher = launcher
        self._shares = launcher.shares
        self._clock = clock
        self._slots = slots
        self._workers = workers
        self._queues = queues
        self._wake = wake
        self._answered: list[tuple[_Pending, LimitGrant]] = []
        self._failed_keys: set[bytes] = set()
        """The keys that the store failed on. A timer retries each, so its release wakes nobody."""

    @property
    def has_requests(self) -> bool:
        return bool(self._pending)

    def enqueue(self, run: Run, now: int) -> None:
        for partition in run.machine.ready.take_grown():
            if message := self._queues.enqueue(run, partition).message:
                run.apply(Queue(partition, message), now)

    def start_granted(self, now: int, starts_nodes: bool) -> list[Run]:
        """A turn begins with this. Gives the runs that it has changed."""
        answered, self._answered = self._answered, []
        for pending, grant in answered:
            self._follow_grant(pending, grant if starts_nodes else LimitGrant(0), now)
        return [each.entry.run for each, _ in answered if not each.entry.is_dead]

    def start_ready(self, now: int) -> Iterator[Run]:
        """Yields each run that it has changed. The caller may stop early, and must `end_turn`."""
        requested, calls_left = 0, _NETWORK_CALLS_PER_TURN
        self._bring_back()
        while requested < _REQUESTED_NODES:
            if not (found := self._next(calls_left)):
                if self._bring_back():
                    continue
                break
            entry, pool, share = found
            if not (share := min(share, entry.waiting)):
                self._queues.requeue(entry)
                continue
            run, partition = entry.run, entry.partition
            if partition.pool and pool.is_absent:
                self._hold(entry, partition.pool, now)
            elif not (share := self._within_shares(entry, pool, share)):
                continue
            elif not partition.is_limited:
                worker_id, count = pool.offer(share)
                node_ids = run.machine.ready.first_slice(partition, count)
                calls_left -= len(node_ids) if partition.service else 0
                if self._start(run, node_ids, worker_id, now):
                    for node_id in node_ids:
                        self._launcher.assign_slot(run, node_id, self._slot(entry, pool, worker_id))
                self._queues.requeue(entry)
            elif barrier := self._queues.closed_to(entry):
                self._hold(entry, barrier, now)
            else:
                request = _limit_request(entry, share)
                calls_left -= len(request.node_ids) if partition.service else 0
                slots = self._slots_for(entry, pool, len(request.node_ids))
                self._pending.append(_Pending(entry, request, slots))
                requested += len(request.node_ids)
                continue
            yield run
        if not calls_left:
            self._wake()

    def end_turn(self, *, starts_nodes: bool) -> None:
        self._workers.balance(self._queues.demand() if starts_nodes else ())

    async def acquire_limits(self) -> None:
        batch, self._pending = self._pending, []
        self._answered = [(each, LimitGrant(0)) for each in batch if not each.entry.waiting]
        batch = [each for each in batch if each.entry.waiting]
        requests = [each.request for each in batch]
        try:
            grants = await self._store.admit(requests, self._clock.now()) if requests else []
            held = [grant.admitted for grant in grants]
        except StoreError as error:
            logger.error("cannot check concurrency keys and rates", extra={"error": str(error)})
            keys = (request.concurrency_key or request.rate_key for request in requests)
            grants = [LimitGrant(0, key, _STORE_RETRY_MICROS) for key in keys]
            held = [len(request.node_ids) for request in requests]  # The request may have landed.
            self._failed_keys = {request.concurrency_key for request in requests} - {b""}
        self._answered += zip(batch, grants, strict=True)
        for (entry, request, _), count in zip(batch, held, strict=True):
            if request.concurrency_key:
                entry.run.note_keys(request.node_ids[:count], request.concurrency_key)
        self._wake()

    def release(self, keys: Iterable[bytes]) -> None:
        """A commit has released these concurrency keys."""
        for key in keys:
            if key in self._failed_keys:
                self._failed_keys.remove(key)
            else:
                self._queues.wake(key)
                self._peers.hint(RELEASED_KEY_HINT, key.hex())

    def _pool(self, name: PoolName | None) -> Pool:
        if isinstance(name, str) and name != SERVER:
            return self._workers.pool(name)
        return self._slots.network if name == NETWORK else self._slots.general

    def _within_shares(self, entry: QueueEntry, pool: Pool, wanted: int) -> int:
        """How many slots the entry may take. If it may take none, it is set aside."""
        for holder in entry.holders:
            if not (wanted := min(wanted, self._shares.allowance(holder, pool))):
                self._queues.set_aside(entry, holder)
                break
        return wanted

    def _bring_back(self) -> bool:
        """Gives whether any entry that was set aside has returned to an empty queue."""
        has_new_queue = False
        for holder in [*self._queues.over_share]:
            pool = self._pool(holder.pool)
            if count := STEP_NODES if pool.is_absent else self._shares.allowance(holder, pool):
                has_new_queue |= holder.pool not in self._queues.by_pool
                self._queues.bring_back(holder, min(count, STEP_NODES))
        return has_new_queue

    def _slot(self, entry: QueueEntry, pool: Pool, worker_id: str) -> Slot:
        return self._shares.hold(pool.reserve(worker_id), entry.holders)

    def _slots_for(self, entry: QueueEntry, pool: Pool, wanted: int) -> list[Slot]:
        slots: list[Slot] = []
        while entry.holders and len(slots) < wanted:
            worker_id, count = pool.offer(wanted - len(slots))
            slots += (self._slot(entry, pool, worker_id) for _ in range(count))
        return slots

    def _next(self, calls_left: int) -> tuple[QueueEntry, Pool, int] | None:
        """The first entry that can be served, with its pool and its share of the free slots."""
        for name, queue in sorted(self._queues.by_pool.items(), key=_first_in):
            pool = self._pool(name)
            free = STEP_NODES if name is None else pool.free
            if name == NETWORK:
                free = min(free, calls_left)
            if free > 0 or pool.is_absent:
                share = max(1, free // len(queue))
                return self._queues.take(name), pool, share
        return None

    def _start(self, run: Run, node_ids: list[str], worker_id: str, now: int) -> bool:
        """Gives whether any of the nodes is launched, and so needs a slot."""
        launches = run.machine.launches
        run.apply(StartReady(node_ids, worker_id), now)
        return run.machine.launches > launches

    def _follow_grant(self, pending: _Pending, grant: LimitGrant, now: int) -> None:
        entry, request, slots = pending
        for node_id in request.node_ids[: grant.admitted] if entry.waiting else ():
            if self._start(entry.run, [node_id], slots[-1].worker_id if slots else "", now):
                self._launcher.assign_slot(entry.run, node_id, slots.pop())
        for slot in slots:
            slot.release()
        if not (grant.closed_key and entry.waiting):
            self._queues.requeue(entry)
            return
        if grant.admitted:
            self._queues.send_to_back(entry)
        self._hold(entry, grant.closed_key, now, grant.wait / 10**6)

    def _hold(self, entry: QueueEntry, barrier: Barrier, now: int, seconds: float = 0) -> None:
        message = _why(entry.partition, barrier)
        entry.run.apply(Queue(entry.partition, message), now)
        self._queues.hold(entry, barrier, message, seconds)


def _first_in(pool: tuple[PoolName | None, list[QueueEntry]]) -> tuple[int, int, int]:
    return pool[1][0].order


def _limit_request(entry: QueueEntry, share: int) -> LimitRequest:
    partition, run = entry.partition, entry.run
    # It asks for one more than can pass, so that the rest learn at once that they must wait.
    count = min(share, STEP_NODES, partition.limit + 1 if partition.limit else share)
    node_ids = run.machine.ready.first(partition, count)
    interval = math.ceil(10**6 / partition.per_second) if partition.per_second else 0
    limits = entry.concurrency_key, partition.limit, entry.rate_key, interval
    return LimitRequest(run.id, node_ids, partition.priority, *limits)


def _why(partition: Partition, barrier: Barrier) -> str:
    if isinstance(barrier, str):
        return f"it waits for a worker of type {quote(barrier)}"
    limits = []
    if partition.limit:
        limits.append(
            f"concurrency key {quote(partition.concurrency_key)} (limit {partition.limit:,})"
        )
    if partition.per_second:
        limits.append(f"rate key {quote(partition.rate_key)} ({partition.per_second:g} per second)")
    return f"it waits for the {' and the '.join(limits)}"
