"""A run that is in memory: its machine, what it has yet to commit, and who waits for it."""

import asyncio
import logging
from collections.abc import Callable

import msgspec

from dagwire_server.core.commands import Abandon, Command, Instruction
from dagwire_server.core.machine import Machine
from dagwire_server.core.transitions import RUN_ENDED, RunStatus
from dagwire_server.errors import RefusedError
from dagwire_server.limits import DORMANT_SECONDS, KIB
from dagwire_server.runtime import clock
from dagwire_server.store.interface import Append, LogEntry, Outcome, Receipt, RunRecord

logger = logging.getLogger(__name__)

_Waiter = asyncio.Future[Outcome]


class Flush(msgspec.Struct):
    """One run's share of a commit, and what waits on it."""

    run: "Run"
    append: Append
    status: RunStatus
    instructions: list[Instruction]
    waiters: list[_Waiter]


class Run:
    def __init__(self, machine: Machine, on_change: Callable[["Run"], None], plan: bytes | None):
        """`plan` is given for a run that the store does not have yet."""
        self.machine = machine
        self.id = machine.state.run_id
        self.status = machine.state.status
        """As of the last commit. The machine may be further."""
        self.weight = len(machine.state.nodes) + len(plan or b"") // KIB
        """Its share of `Limits.unfinished_nodes`."""
        self.busy_slots = 0
        self.dormant = False
        """As of the last flush: it has nothing to do for long enough to leave memory."""
        self.commit_waiters: list[_Waiter] = []
        self.end_waiters: list[_Waiter] = []
        self._on_change = on_change
        self._plan = plan
        self._receipts: list[Receipt] = []
        self._saved: tuple[RunStatus, int | None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due: int | None = None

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

    async def wait_until_ended(self) -> None:
        if self.status not in RUN_ENDED:
            waiter: _Waiter = asyncio.get_running_loop().create_future()
            self.end_waiters.append(waiter)
            try:
                await waiter
            finally:
                self.end_waiters.remove(waiter)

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
                graph.labels,
            )
            for batch in step.batches
        ]

        due = machine.next_due()
        self.set_timer(due, now)
        self.dormant = may_sleep and not (ended or step.instructions) and self._can_sleep(due, now)
        wake_time = None if ended else due if self.dormant else 0
        record = None
        if self._saved != (state.status, wake_time):
            self._saved = state.status, wake_time
            times = state.start_time, state.end_time, wake_time
            record = RunRecord(
                self.id, graph.name, graph.labels, state.status, len(state.nodes), *times
            )

        append = Append(self.id, entries, step.values, record, self._plan, self._receipts)
        waiters, self.commit_waiters = self.commit_waiters, []
        self._plan, self._receipts = None, []
        return Flush(self, append, state.status, step.instructions, waiters)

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
            not (self.busy_slots or machine.ready or machine.owes_work or self.end_waiters)
            and due is not None
            and due - now > 2 * DORMANT_SECONDS * 1_000_000
            and not machine.lacks_types
        )
