"""A run that is in memory: its machine, what it has yet to commit, and who waits for it."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from dagwire_server.core.commands import Abandon, Command, Instruction
from dagwire_server.core.machine import Machine
from dagwire_server.core.records import Error, Value
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_ENDED, RUN_RUNNING, RunStatus
from dagwire_server.errors import RefusedError
from dagwire_server.limits import DORMANT_SECONDS, KIB, LINGERING_NODES
from dagwire_server.runtime import clock
from dagwire_server.store.interface import Append, LogEntry, Receipt, RunRecord

logger = logging.getLogger(__name__)

_Found = TypeVar("_Found")
_Waiter = asyncio.Future[Receipt | None]


class Standing(NamedTuple):
    """Where a run stands. Unlike its state, this does not move on while it is being committed."""

    status: RunStatus
    output: Value
    error: Error | None
    failed_node: str
    node_count: int

    @staticmethod
    def of(state: RunState) -> "Standing":
        return Standing(
            state.status, state.output, state.error, state.failed_node, len(state.nodes)
        )


def record_of(state: RunState, wake_time: int | None = None) -> RunRecord:
    name, times = state.spec.graph.name, (state.start_time, state.end_time, wake_time)
    return RunRecord(state.run_id, name, state.labels, state.status, len(state.nodes), *times)


class Flush(msgspec.Struct):
    """One run's share of a commit, and what waits on it."""

    run: "Run"
    append: Append
    standing: Standing
    instructions: list[Instruction]
    waiters: list[_Waiter]
    callbacks: list[Callable[[], None]]


class Run:
    def __init__(self, machine: Machine, on_change: Callable[["Run"], None], plan: bytes | None):
        """`plan` is given for a run that the store does not have yet."""
        self.machine = machine
        self.id = machine.state.run_id
        self.standing = Standing.of(machine.state)
        """As of the last commit. The machine may be further."""
        self._plan_kib = len(plan or b"") // KIB
        self.busy_slots = 0
        self.dormant = False
        """As of the last flush: it has nothing to do for long enough to leave memory."""
        self.commit_waiters: list[_Waiter] = []
        self.rest_waiters: list[_Waiter] = []
        self.probes: list[tuple[Callable[[RunState], Any], asyncio.Future[Any]]] = []
        self.after_commit: list[Callable[[], None]] = []
        """Unlike waiters, these are not told of a commit that is late."""
        self.retired = False
        """It has left memory, and another object may by now stand for the same run."""
        self._on_change = on_change
        self._plan = plan
        self._receipts: list[Receipt] = []
        self._saved: tuple[RunStatus, int, int | None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due: int | None = None

    @property
    def weight(self) -> int:
        """Its share of `Limits.unfinished_nodes`."""
        return len(self.machine.state.nodes) + self._plan_kib

    def send(self, command: Command) -> None:
        """Apply a command now, and have it committed with the next group."""
        self.apply(command, clock.now())
        self._on_change(self)

    def apply(self, command: Command, now: int) -> None:
        try:
            self.machine.handle(command, now)
        except RefusedError:
            raise
        except Exception as error:
            logger.exception("a bug ended a run", extra={"run_id": self.id})
            self.machine.handle(Abandon(f"internal error: {type(error).__name__}: {error}"), now)

    def next_commit(self, receipt: Receipt | None = None) -> _Waiter:
        """Resolves once all that has happened so far is on disk, the receipt with it."""
        if receipt:
            self._receipts.append(receipt)
        waiter: _Waiter = asyncio.get_running_loop().create_future()
        self.commit_waiters.append(waiter)
        self._on_change(self)
        return waiter

    async def wait_until_at_rest(self) -> None:
        """Until it has ended, or needs a person."""
        if self.standing.status == RUN_RUNNING:
            waiter: _Waiter = asyncio.get_running_loop().create_future()
            self.rest_waiters.append(waiter)
            try:
                await waiter
            finally:
                self.rest_waiters.remove(waiter)

    async def when(self, probe: Callable[[RunState], _Found | None]) -> _Found:
        """What `probe` first finds in a state that is about to be committed, once it has been."""
        answer: asyncio.Future[_Found] = asyncio.get_running_loop().create_future()
        self.probes.append((probe, answer))
        self._on_change(self)
        try:
            return await answer
        finally:
            self.probes.remove((probe, answer))

    def all_waiters(self) -> list[asyncio.Future[Any]]:
        return [*self.commit_waiters, *self.rest_waiters, *(answer for _, answer in self.probes)]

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
        self.dormant = may_sleep and not (ended or step.instructions) and self._can_sleep(due, now)
        lingers = self.dormant and (state.is_open or len(state.nodes) > LINGERING_NODES)
        if lingers and now < (leaves := state.last_time + int(DORMANT_SECONDS * 10**6)):
            self.dormant, due = False, leaves
        self.set_timer(due, now)
        wake_time = None if ended else due if self.dormant else 0
        record = None
        if self._saved != (saved := (state.status, state.end_time, wake_time)):
            self._saved = saved
            record = record_of(state, wake_time)

        append = Append(
            self.id, entries, step.values, record, self._plan, self._receipts, step.inbox
        )
        waiters, self.commit_waiters = self.commit_waiters, []
        callbacks, self.after_commit = self.after_commit, []
        for probe, answer in self.probes:
            try:
                if not answer.done() and (found := probe(state)) is not None:
                    callbacks.append(partial(_resolve, answer, found))
            except Exception as error:  # It is one caller's trouble, not the commit loop's.
                answer.set_exception(error)
        self._plan, self._receipts = None, []
        return Flush(self, append, Standing.of(state), step.instructions, waiters, callbacks)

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
            not (self.busy_slots or machine.ready or machine.owes_work)
            and (due is None or due - now > 2 * DORMANT_SECONDS * 1_000_000)
            and not machine.lacks_types
        )


def _resolve(answer: asyncio.Future[_Found], found: _Found) -> None:
    if not answer.done():
        answer.set_result(found)
