"""Decides which ready nodes start: those whose turn it is, that have room and pass their gates."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from dagwire_server.core.commands import Queue, StartReady
from dagwire_server.core.ready import SERVER, Lane
from dagwire_server.limits import STEP_NODES
from dagwire_server.runtime import clock
from dagwire_server.runtime.pools import Pool, ServerSlots
from dagwire_server.runtime.queues import Barrier, Place, Queues
from dagwire_server.runtime.replica import Replica
from dagwire_server.runtime.run import Run
from dagwire_server.runtime.workers.fleet import Fleet
from dagwire_server.store.gates import Ticket, Verdict
from dagwire_server.store.interface import Store, StoreError
from dagwire_server.values import quote

logger = logging.getLogger(__name__)

_KEYS = "key"
_JUDGED_NODES = 1000
_STORE_RETRY_MICROS = 250_000


class Dispatcher:
    """A gated node takes two turns: its ticket is judged after one's commit, and it starts in the
    next. So the store has its run by then, and every release that came before.
    """

    def __init__(
        self,
        store: Store,
        replica: Replica,
        slots: ServerSlots,
        fleet: Fleet,
        queues: Queues,
        wake: Callable[[], None],
    ) -> None:
        self.tickets: list[tuple[Place, Ticket]] = []
        self._store = store
        self._replica = replica
        self._slots = slots
        self._fleet = fleet
        self._queues = queues
        self._wake = wake
        self._judged: list[tuple[Place, Ticket, Verdict]] = []
        self._promised: Counter[str | None] = Counter()
        replica.listen(_KEYS, lambda key: queues.nudge(bytes.fromhex(key)))

    def enqueue(self, run: Run, now: int) -> None:
        for lane in run.machine.ready.take_grown():
            if not (place := run.places.get(lane)):
                run.places[lane] = place = Place(run, lane)
                self._queues.add(place)
            elif place.message:
                run.apply(Queue(lane, place.message), now)

    def follow_verdicts(self, now: int, starts_nodes: bool) -> list[Run]:
        judged, self._judged = self._judged, []
        for place, ticket, verdict in judged:
            self._follow_verdict(place, ticket, verdict if starts_nodes else Verdict(0), now)
        return [place.run for place, _, _ in judged if not place.run.retired]

    def start_ready(self, now: int) -> Iterator[Run]:
        """Yields each run that it has changed. The caller may stop early, and must `end_turn`."""
        while self._queues.by_pool and self._promised.total() < _JUDGED_NODES:
            if not (found := self._next()):
                return
            place, pool, share = found
            run, lane = place.run, place.lane
            if not place.waiting:
                self._requeue(place)
                continue
            if lane.pool and pool.is_absent:
                self._hold(place, lane.pool, now)
            elif not lane.is_gated:
                worker_id, count = pool.offer(min(share, place.waiting))
                self._start(place, run.machine.ready.first_slice(lane, count), worker_id, now)
                self._requeue(place)
            elif barrier := self._queues.line_ahead_of(place):
                self._hold(place, barrier, now)
            else:
                self.tickets.append((place, ticket := _ticket(place, share)))
                self._promised[lane.pool] += len(ticket.node_ids)
                continue
            yield run

    def end_turn(self, *, starts_nodes: bool) -> None:
        self._fleet.balance(self._queues.demand() if starts_nodes else (), self._promised)

    async def judge_tickets(self) -> None:
        asked, self.tickets = self.tickets, []
        self._promised.clear()
        for place, _ in asked:
            if not place.waiting:
                self._requeue(place)
        asked = [(place, ticket) for place, ticket in asked if place.waiting]
        tickets = [ticket for _, ticket in asked]
        try:
            verdicts = await self._store.admit(tickets, clock.now()) if tickets else []
            held = [verdict.admitted for verdict in verdicts]
        except StoreError as error:
            logger.error("cannot check concurrency keys and rates", extra={"error": str(error)})
            keys = (ticket.concurrency_key or ticket.rate_key for ticket in tickets)
            verdicts = [Verdict(0, key, _STORE_RETRY_MICROS) for key in keys]
            held = [len(ticket.node_ids) for ticket in tickets]  # It may have landed.
        for (place, ticket), verdict, count in zip(asked, verdicts, held, strict=True):
            self._judged.append((place, ticket, verdict))
            if ticket.concurrency_key:
                # The run's next flush, which follows the verdict, gives back those not started.
                place.run.keys |= dict.fromkeys(ticket.node_ids[:count], ticket.concurrency_key)
        self._wake()

    def release(self, keys: Iterable[bytes]) -> None:
        """A commit has given them back. An empty one stands for keys that are not known here."""
        for key in keys:
            if key:
                self._queues.nudge(key)
                self._replica.hint(_KEYS, key.hex())
            else:
                self._queues.nudge_keys()

    def _next(self) -> tuple[Place, Pool, int] | None:
        """The first in any queue that can be served, with its pool and its share of the room."""
        for name, queue in sorted(self._queues.by_pool.items(), key=_first_in):
            pool = self._pool(name)
            room = STEP_NODES if name is None else pool.room - self._promised[name]
            if room > 0 or pool.is_absent:
                share = max(1, room // len(queue))
                return self._queues.take(name), pool, share
        return None

    def _pool(self, name: str | None) -> Pool:
        return self._slots if name in (SERVER, None) else self._fleet.pool(name or "")

    def _start(self, place: Place, node_ids: list[str], worker_id: str, now: int) -> None:
        run, machine = place.run, place.run.machine
        launches = machine.launches
        run.apply(StartReady(node_ids, worker_id), now)
        if taken := machine.launches - launches:
            pool = self._pool(place.lane.pool)
            run.seats.extend(pool.seat(worker_id) for _ in range(taken))
            run.busy_slots += 0 if worker_id else taken

    def _follow_verdict(self, place: Place, ticket: Ticket, verdict: Verdict, now: int) -> None:
        admitted, pool = [*ticket.node_ids[: verdict.admitted]], self._pool(place.lane.pool)
        while admitted and place.waiting and (place.lane.pool is None or pool.room):
            worker_id, count = ("", len(admitted))
            if place.lane.pool is not None:
                worker_id, count = pool.offer(count)
            self._start(place, admitted[:count], worker_id, now)
            del admitted[:count]
        if not (verdict.closed_key and place.waiting):
            self._requeue(place)
            return
        if verdict.admitted:
            self._queues.send_to_back(place)
        self._hold(place, verdict.closed_key, now, verdict.wait / 10**6)

    def _hold(self, place: Place, barrier: Barrier, now: int, seconds: float = 0) -> None:
        message = _why(place.lane, barrier)
        place.run.apply(Queue(place.lane, message), now)
        self._queues.hold(place, barrier, message, seconds)

    def _requeue(self, place: Place) -> None:
        self._queues.report_back(place)
        if place.waiting:
            self._queues.add(place)
        else:
            place.run.places.pop(place.lane, None)


def _first_in(pool: tuple[str | None, list[Place]]) -> tuple[int, int, int]:
    return pool[1][0].order


def _ticket(place: Place, share: int) -> Ticket:
    lane, run = place.lane, place.run
    # One more than can pass, so that the rest learn at once that they must wait.
    count = min(share, STEP_NODES, lane.limit + 1 if lane.limit else share)
    node_ids = run.machine.ready.first(lane, count)
    interval = math.ceil(10**6 / lane.per_second) if lane.per_second else 0
    gates = place.concurrency_key, lane.limit, place.rate_key, interval
    return Ticket(run.id, node_ids, lane.priority, *gates)


def _why(lane: Lane, barrier: Barrier) -> str:
    if isinstance(barrier, str):
        return f"it waits for a worker of type {quote(barrier)}"
    gates = []
    if lane.limit:
        gates.append(f"concurrency key {quote(lane.concurrency_key)} (limit {lane.limit:,})")
    if lane.per_second:
        gates.append(f"rate key {quote(lane.rate_key)} ({lane.per_second:g} per second)")
    return f"it waits for the {' and the '.join(gates)}"
