"""A run that is in memory: its machine, what it has yet to commit, and who waits for it."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import msgspec

from dagwire.execution.reports import AttemptStopped
from dagwire_server.base.errors import RefusedError, UnavailableError
from dagwire_server.base.limits import DORMANT_SECONDS, KIB, LINGERING_NODES
from dagwire_server.core.commands import Abandon, Command, Instruction
from dagwire_server.core.machine import Machine
from dagwire_server.core.ready import Partition
from dagwire_server.core.records import Ending, Error, Value
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_ENDED, RunStatus
from dagwire_server.runtime import clock
from dagwire_server.store.log import Append, IdempotencyRecord, LogEntry, RunRecord

if TYPE_CHECKING:
    from dagwire_server.runtime.scheduling.pools import Slot
    from dagwire_server.runtime.scheduling.queues import QueueEntry

logger = logging.getLogger(__name__)

_Found = TypeVar("_Found")
_Waiter = asyncio.Future[IdempotencyRecord | None]


class RunSummary(NamedTuple):
    """Where a run stands. Unlike its state, this does not move on while it is being committed."""

    status: RunStatus
    output: Value
    error: Error | None
    failed_node: str
    node_count: int
    masked: bool

    @staticmethod
    def of(state: RunState) -> "RunSummary":
        return RunSummary(
            state.status,
            state.output,
            state.error,
            state.failed_node,
            len(state.nodes),
            state.masked,
        )


def record_of(state: RunState, wake_time: int | None = None) -> RunRecord:
    name, times = state.spec.graph.name, (state.start_time, state.end_time, wake_time)
    return RunRecord(state.run_id, name, state.labels, state.status, len(state.nodes), *times)


class Flush(msgspec.Struct):
    """One run's share of a commit, and what waits on it."""

    run: "Run"
    append: Append
    summary: RunSummary
    instructions: list[Instruction]
    released_keys: Collection[bytes]
    waiters: list[_Waiter]
    callbacks: list[Callable[[], None]]
    on_landing: list[Callable[[], None]]
    endings: list[Ending]


class Run:
    def __init__(
        self,
        machine: Machine,
        on_change: Callable[["Run"], None],
        plan: bytes | None,
        *,
        is_shared: bool,
    ) -> None:
        """`plan` is given for a run that the store does not have yet."""
        self.machine = machine
        self.id = machine.state.run_id
        self.summary = RunSummary.of(machine.state)
        """As of the last commit. The machine may be further."""
        self.places: dict[Partition, QueueEntry] = {}
        self.round = 0
        """The last one in which it has a place."""
        self.seats: deque[Slot] = deque()
        """For the launches that are being committed, in their order."""
        self.attempts = 0
        self.busy_slots = 0
        """How many of its seats and attempts are in this server."""
        self._keys: dict[str, bytes] = {}
        """By node: the concurrency key that the store may say it holds."""
        self._may_not_hold: list[str] = []
        self.visitors = 0
        self.dormant = False
        """As of the last flush: it has ended or will be idle for long, and so may leave memory."""
        self.leaving = False
        """It starts nothing, and is handed over once nothing of it runs in this server."""
        self.retired = False
        """It has left memory, and another object may by now stand for the same run."""
        self.commit_waiters: list[_Waiter] = []
        self.after_commit: list[Callable[[], None]] = []
        """Called however the commit goes. Unlike waiters, they are not told of one that is late."""
        self.on_landing: list[Callable[[], None]] = []
        """Called only if it lands."""
        self._probes: list[tuple[Callable[[RunState], Any], asyncio.Future[Any]]] = []
        self._on_change = on_change
        self._plan = plan
        self._plan_kib = len(plan or b"") // KIB
        self._receipts: list[IdempotencyRecord] = []
        self._saved: tuple[RunStatus, int, int | None, int] | None = None
        self._saved_types = -1 if is_shared else None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due: int | None = None

    @property
    def weight(self) -> int:
        """Its share of `Limits.unfinished_nodes`."""
        return len(self.machine.state.nodes) + self._plan_kib

    def send(self, command: Command) -> None:
        """Apply a command now, and have it committed with the next group."""
        self.apply(command, clock.now())
        if self._keys and isinstance(command, AttemptStopped):
            self._may_not_hold.append(command.node_id)
        self._on_change(self)

    def apply(self, command: Command, now: int) -> None:
        try:
            self.machine.handle(command, now)
        except RefusedError:
            raise
        except Exception as error:
            logger.exception("a bug ended a run", extra={"run_id": self.id})
            self.machine.handle(Abandon(f"internal error: {type(error).__name__}: {error}"), now)

    def next_commit(self, receipt: IdempotencyRecord | None = None) -> _Waiter:
        """Resolves once all that has happened so far is on disk, the receipt with it."""
        if self.retired:
            raise UnavailableError("the run has left this server")
        if receipt:
            self._receipts.append(receipt)
        waiter: _Waiter = asyncio.get_running_loop().create_future()
        self.commit_waiters.append(waiter)
        self._on_change(self)
        return waiter

    async def when(self, probe: Callable[[RunState], _Found | None]) -> _Found | None:
        """What `probe` first finds in a state that is about to be committed, once it has been.

        It is None if the run leaves memory first.
        """
        answer: asyncio.Future[_Found | None] = asyncio.get_running_loop().create_future()
        if probe(self.machine.state) is not None:
            self._on_change(self)
        self._probes.append((probe, answer))
        try:
            return await answer
        finally:
            self._probes.remove((probe, answer))

    def take_seat(self, seat: "Slot") -> None:
        self.seats.append(seat)
        self.busy_slots += not seat.worker_id

    def note_keys(self, node_ids: Sequence[str], key: bytes) -> None:
        """The store has admitted them. The next flush gives back those that have not started."""
        self._keys |= dict.fromkeys(node_ids, key)
        self._may_not_hold += node_ids

    def leave(self) -> None:
        self.leaving = True
        self._on_change(self)

    def retire(self, message: str) -> None:
        self.retired = True
        self.set_timer(None, 0)
        fail_waiters(self.commit_waiters, message)
        for _, answer in self._probes:
            _resolve(answer, None)
        while self.after_commit:
            self.after_commit.pop()()

    def flush(self, now: int, may_sleep: bool) -> Flush:
        machine, state = self.machine, self.machine.state
        step, graph, ended = machine.take(), state.spec.graph, state.status in RUN_ENDED
        entries = [
            LogEntry(
                self.id,
                batch.first_sequence,
                batch.last_sequence,
                ended and batch.last_sequence == state.sequence,
                batch.events,
                graph.name,
                state.labels,
            )
            for batch in step.batches
        ]

        due = machine.next_due()
        # Whoever has the run must give back the key of a handler that has yet to stop.
        owes_key = bool(self._keys) and not self._keys.keys().isdisjoint(machine.lingering_nodes)
        may_sleep = may_sleep and not (ended or step.instructions) and self._can_sleep(due, now)
        self.dormant = (ended or may_sleep) and not owes_key
        lingers = (
            self.dormant and not ended and (state.is_open or len(state.nodes) > LINGERING_NODES)
        )
        if lingers and now < (leaves := state.last_time + int(DORMANT_SECONDS * 10**6)):
            self.dormant, due = False, leaves
        self.set_timer(due, now)
        wake_time = due if self.dormant else 0
        record = None
        if self._saved != (saved := (state.status, state.end_time, wake_time, len(state.nodes))):
            self._saved = saved
            record = record_of(state, wake_time)

        append = Append(
            self.id, entries, step.values, record, self._plan, self._receipts, step.inbox
        )
        released = self._release_keys(append, step.endings) if self._keys else ()
        if self._saved_types not in (None, len(state.added_types)):
            append.types, self._saved_types = machine.types, len(state.added_types)
        if self.leaving:
            busy = self.busy_slots or self.visitors or step.instructions or machine.owes_work
            append.hands_over = not busy
        waiters, self.commit_waiters = self.commit_waiters, []
        callbacks, self.after_commit = self.after_commit, []
        on_landing, self.on_landing = self.on_landing, []
        for probe, answer in self._probes:
            try:
                if not answer.done() and (found := probe(state)) is not None:
                    on_landing.append(partial(_resolve, answer, found))
            except Exception as error:  # It is one caller's trouble, not the commit loop's.
                answer.set_exception(error)
        self._plan, self._receipts = None, []
        summary, instructions = RunSummary.of(state), step.instructions
        return Flush(
            self,
            append,
            summary,
            instructions,
            released,
            waiters,
            callbacks,
            on_landing,
            step.endings,
        )

    def _release_keys(self, append: Append, endings: list[Ending]) -> set[bytes]:
        suspects, self._may_not_hold = self._may_not_hold, []
        suspects += (ending.node_id for ending in endings)
        holds_key = self.machine.holds_key
        append.releasing = {each for each in suspects if each in self._keys and not holds_key(each)}
        return {self._keys.pop(node_id) for node_id in append.releasing}

    def set_timer(self, due: int | None, now: int) -> None:
        if due == self._timer_due:
            return
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = None, due
        if due is not None:
            # The loop's clock counts whole milliseconds, and stands still while a laptop sleeps.
            seconds = min(-((now - due) // 1000) / 1000, DORMANT_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(seconds, self._ring)

    def _ring(self) -> None:
        self._timer = self._timer_due = None
        self._on_change(self)

    def _can_sleep(self, due: int | None, now: int) -> bool:
        machine = self.machine
        return (
            not (self.attempts or self.seats or machine.ready or machine.owes_work)
            and (due is None or due - now > 2 * DORMANT_SECONDS * 1_000_000)
            and not (machine.lacks_types or machine.awaits_reports)
        )


def fail_waiters(waiters: Iterable[_Waiter], message: str) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_exception(UnavailableError(message))


def _resolve(answer: asyncio.Future[_Found], found: _Found) -> None:
    if not answer.done():
        answer.set_result(found)
