"""Decides which ready nodes start: those whose turn it is, that have room and pass their gates."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from dagwire_server.base.limits import STEP_NODES
from dagwire_server.base.values import quote
from dagwire_server.core.commands import Queue, StartReady
from dagwire_server.core.ready import SERVER, Partition
from dagwire_server.runtime import clock
from dagwire_server.runtime.cluster.replica import Replica
from dagwire_server.runtime.runs.run import Run
from dagwire_server.runtime.scheduling.pools import Pool, ServerSlots, Slot
from dagwire_server.runtime.scheduling.queues import Barrier, QueueEntry, Queues
from dagwire_server.runtime.workers.leases import WorkerLeases
from dagwire_server.store.limiter import LimitGrant, LimitRequest
from dagwire_server.store.log import Store, StoreError

logger = logging.getLogger(__name__)

_KEYS = "key"
_JUDGED_NODES = 1000
_STORE_RETRY_MICROS = 250_000


class _Application(NamedTuple):
    place: QueueEntry
    ticket: LimitRequest
    seats: list[Slot]
    """One for each node that needs one, kept for it meanwhile."""


class Dispatcher:
    """A gated node takes two turns: its ticket is judged after one's commit, and it starts in the
    next. So the store has its run by then, and every release that came before.
    """

    def __init__(
        self,
        store: Store,
        replica: Replica,
        slots: ServerSlots,
        leases: WorkerLeases,
        queues: Queues,
        wake: Callable[[], None],
    ) -> None:
        self.applications: list[_Application] = []
        self.forget = queues.forget
        self._store = store
        self._replica = replica
        self._slots = slots
        self._leases = leases
        self._queues = queues
        self._wake = wake
        self._judged: list[tuple[_Application, LimitGrant]] = []
        self._unjudged: set[bytes] = set()
        """Keys that the store failed on. Their timers try again, not their release."""
        replica.listen(_KEYS, lambda key: queues.nudge(bytes.fromhex(key)))

    def enqueue(self, run: Run, now: int) -> None:
        for partition in run.machine.ready.take_grown():
            if not (place := run.places.get(partition)):
                run.places[partition] = place = QueueEntry(run, partition)
                self._queues.add(place)
            elif place.message:
                run.apply(Queue(partition, place.message), now)

    def follow_verdicts(self, now: int, starts_nodes: bool) -> list[Run]:
        """A turn begins with this. Gives the runs that it has changed."""
        judged, self._judged = self._judged, []
        for application, verdict in judged:
            self._follow_verdict(application, verdict if starts_nodes else LimitGrant(0), now)
        return [each.place.run for each, _ in judged if not each.place.is_dead]

    def start_ready(self, now: int) -> Iterator[Run]:
        """Yields each run that it has changed. The caller may stop early, and must `end_turn`."""
        applicants = 0
        while self._queues.by_pool and applicants < _JUDGED_NODES and (found := self._next()):
            place, pool, share = found
            if not (share := min(share, place.waiting)):
                self._requeue(place)
                continue
            run, partition = place.run, place.partition
            if partition.pool and pool.is_absent:
                self._hold(place, partition.pool, now)
            elif not partition.is_gated:
                worker_id, count = pool.offer(share)
                node_ids = run.machine.ready.first_slice(partition, count)
                for _ in range(self._start(run, node_ids, worker_id, now)):
                    run.take_seat(pool.seat(worker_id))
                self._requeue(place)
            elif barrier := self._queues.closed_to(place):
                self._hold(place, barrier, now)
            else:
                ticket = _ticket(place, share)
                seats = [] if partition.pool is None else _seats(pool, len(ticket.node_ids))
                self.applications.append(_Application(place, ticket, seats))
                applicants += len(ticket.node_ids)
                continue
            yield run

    def end_turn(self, *, starts_nodes: bool) -> None:
        self._leases.balance(self._queues.demand() if starts_nodes else ())

    async def judge(self) -> None:
        applications, self.applications = self.applications, []
        self._judged = [(each, LimitGrant(0)) for each in applications if not each.place.waiting]
        applications = [each for each in applications if each.place.waiting]
        tickets = [each.ticket for each in applications]
        try:
            verdicts = await self._store.admit(tickets, clock.now()) if tickets else []
            held = [verdict.admitted for verdict in verdicts]
        except StoreError as error:
            logger.error("cannot check concurrency keys and rates", extra={"error": str(error)})
            keys = (ticket.concurrency_key or ticket.rate_key for ticket in tickets)
            verdicts = [LimitGrant(0, key, _STORE_RETRY_MICROS) for key in keys]
            held = [len(ticket.node_ids) for ticket in tickets]  # It may have landed.
            self._unjudged = {ticket.concurrency_key for ticket in tickets} - {b""}
        self._judged += zip(applications, verdicts, strict=True)
        for (place, ticket, _), count in zip(applications, held, strict=True):
            if ticket.concurrency_key:
                place.run.note_keys(ticket.node_ids[:count], ticket.concurrency_key)
        self._wake()

    def release(self, keys: Iterable[bytes]) -> None:
        """A commit has given them back."""
        for key in keys:
            if key in self._unjudged:
                self._unjudged.remove(key)
            else:
                self._queues.nudge(key)
                self._replica.hint(_KEYS, key.hex())

    def _next(self) -> tuple[QueueEntry, Pool, int] | None:
        """The first in any queue that can be served, with its pool and its share of the room."""
        for name, queue in sorted(self._queues.by_pool.items(), key=_first_in):
            pool = self._slots if name in (SERVER, None) else self._leases.pool(name or "")
            room = STEP_NODES if name is None else pool.room
            if room > 0 or pool.is_absent:
                share = max(1, room // len(queue))
                return self._queues.take(name), pool, share
        return None

    def _start(self, run: Run, node_ids: list[str], worker_id: str, now: int) -> int:
        """Gives how many seats they need."""
        launches = run.machine.launches
        run.apply(StartReady(node_ids, worker_id), now)
        return run.machine.launches - launches

    def _follow_verdict(self, application: _Application, verdict: LimitGrant, now: int) -> None:
        place, ticket, seats = application
        for node_id in ticket.node_ids[: verdict.admitted] if place.waiting else ():
            if self._start(place.run, [node_id], seats[-1].worker_id if seats else "", now):
                place.run.take_seat(seats.pop())
        for seat in seats:
            seat.vacate()
        if not (verdict.closed_key and place.waiting):
            self._requeue(place)
            return
        if verdict.admitted:
            self._queues.send_to_back(place)
        self._hold(place, verdict.closed_key, now, verdict.wait / 10**6)

    def _hold(self, place: QueueEntry, barrier: Barrier, now: int, seconds: float = 0) -> None:
        message = _why(place.partition, barrier)
        place.run.apply(Queue(place.partition, message), now)
        self._queues.hold(place, barrier, message, seconds)

    def _requeue(self, place: QueueEntry) -> None:
        self._queues.report_back(place)
        if place.waiting:
            self._queues.add(place)
        elif not place.is_dead:
            del place.run.places[place.partition]


def _first_in(pool: tuple[str | None, list[QueueEntry]]) -> tuple[int, int, int]:
    return pool[1][0].order


def _seats(pool: Pool, wanted: int) -> list[Slot]:
    seats: list[Slot] = []
    while len(seats) < wanted:
        worker_id, count = pool.offer(wanted - len(seats))
        seats += (pool.seat(worker_id) for _ in range(count))
    return seats


def _ticket(place: QueueEntry, share: int) -> LimitRequest:
    partition, run = place.partition, place.run
    # One more than can pass, so that the rest learn at once that they must wait.
    count = min(share, STEP_NODES, partition.limit + 1 if partition.limit else share)
    node_ids = run.machine.ready.first(partition, count)
    interval = math.ceil(10**6 / partition.per_second) if partition.per_second else 0
    gates = place.concurrency_key, partition.limit, place.rate_key, interval
    return LimitRequest(run.id, node_ids, partition.priority, *gates)


def _why(partition: Partition, barrier: Barrier) -> str:
    if isinstance(barrier, str):
        return f"it waits for a worker of type {quote(barrier)}"
    gates = []
    if partition.limit:
        gates.append(
            f"concurrency key {quote(partition.concurrency_key)} (limit {partition.limit:,})"
        )
    if partition.per_second:
        gates.append(f"rate key {quote(partition.rate_key)} ({partition.per_second:g} per second)")
    return f"it waits for the {' and the '.join(gates)}"
