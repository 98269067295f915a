"""A run that is in memory: its machine, what it has yet to commit, and who waits for it."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import msgspec

from dagwire.execution.reports import AttemptStopped, AttemptStreamed
from dagwire_server.base.errors import RefusedError, UnavailableError
from dagwire_server.base.limits import (
    COMMIT_VALUE_BYTES,
    DORMANT_SECONDS,
    KIB,
    LINGERING_NODES,
)
from dagwire_server.core.batches import Batch
from dagwire_server.core.commands import Abandon, Command, Instruction
from dagwire_server.core.machine import Machine
from dagwire_server.core.records import Ending, Error, Value
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_ENDED, RunStatus
from dagwire_server.core.values import NotLoadedError
from dagwire_server.runtime.clock import Clock
from dagwire_server.runtime.runs.account import Account
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.log import Append, LogEntry, RunRecord

logger = logging.getLogger(__name__)

type _Waiter = asyncio.Future[IdempotencyRecord | None]


class CommitResult(NamedTuple):
    error: str = ""
    """Why the commit has not landed."""
    earlier: IdempotencyRecord | None = None
    """Set if the commit was refused because another run has its request id."""
    is_final: bool = True
    """False while a failing store is being retried. The hook is then called again."""


LANDED = CommitResult()
type CommitHook = Callable[[CommitResult], None]


class RunSummary(NamedTuple):
    """A snapshot of a run. Unlike its state, it does not change during a commit."""

    status: RunStatus
    output: Value
    error: Error | None
    failed_node: str
    node_count: int
    masked: bool

    @staticmethod
    def of(state: RunState) -> RunSummary:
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

    run: Run
    append: Append
    summary: RunSummary
    instructions: list[Instruction]
    released_keys: Collection[bytes]
    hooks: list[CommitHook]
    endings: list[Ending]
    saves: list[str]
    """The ids of the values that must stay in memory until it has landed."""


class Run:
    """Only its own methods write its attributes."""

    def __init__(
        self,
        machine: Machine,
        clock: Clock,
        on_change: Callable[[Run], None],
        plan: bytes | None,
        *,
        saves_types: bool = False,
        leaving: bool = False,
    ) -> None:
        """`plan` is given for a run that the store does not have yet.

        With `saves_types`, its commits say which node types another server needs to take it over.
        """
        self.machine = machine
        self.id = machine.state.run_id
        self.summary = RunSummary.of(machine.state)
        """As of the last commit. The machine may be further."""
        self._keys: dict[str, bytes] = {}
        """By node: the concurrency key that the store may say it holds."""
        self._may_not_hold: list[str] = []
        """The nodes whose keys the next flush checks, and releases if they are not needed."""
        self.pins = 0
        """How many requests are using it, and so keep it in memory."""
        self.dormant = False
        """As of the last flush: it has ended or will be idle for long, and so may leave memory."""
        self.leaving = leaving
        """It starts nothing, and is handed over once nothing of it runs in this server."""
        self.retired = False
        """It has left memory, and another object may by now stand for the same run."""
        self.lacks_plan = False
        """As of the last flush: it would leave memory, but its checkpoint needs its whole plan."""
        self.account: Account | None = None
        """Set while it is in the run cache."""
        self._shared: Mapping[str, str] = {}
        self._written: dict[str, Append] = {}
        """By value id: what the store has made of it ahead of its commit."""
        self._streamed_bytes = 0
        """Of the text that has yet to be committed."""
        self._is_awaited = False
        self._hooks: list[CommitHook] = []
        self._clock = clock
        self._probes: list[tuple[Callable[[RunState], Any], asyncio.Future[Any]]] = []
        self._on_change = on_change
        self._plan = plan
        self._plan_kib = len(plan or b"") // KIB
        self._idempotency: list[IdempotencyRecord] = []
        self._saved: tuple[RunStatus, int, int] | None = None
        """The status, end time and node count that its record has."""
        self._saved_wake_time: int | None = None
        self._saved_types = -1 if saves_types else None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due: int | None = None

    @property
    def weight(self) -> int:
        """Its share of `Limits.unfinished_nodes`."""
        return len(self.machine.state.nodes) + self._plan_kib

    @property
    def unsaved_bytes(self) -> int:
        return self.machine.values.unsaved_bytes + self._streamed_bytes

    @property
    def has_backlog(self) -> bool:
        """Whether it has more to save than one commit takes, and so must make no more."""
        values = self.machine.values
        size = values.unsaved_bytes + self._streamed_bytes
        return size > COMMIT_VALUE_BYTES or bool(values.unwritten)

    def note_written(self, value_id: str, prepared: Append) -> None:
        self._written[value_id] = prepared
        self.machine.values.written(value_id)
        self._on_change(self)

    def send(self, command: Command) -> None:
        """Apply a command now, and have it committed with the next group."""
        self.apply(command, self._clock.now())
        if self._keys and isinstance(command, AttemptStopped):
            self._may_not_hold.append(command.node_id)
        elif type(command) is AttemptStreamed:
            self._streamed_bytes += len(command.text)
        self._on_change(self)

    def apply(self, command: Command, now: int) -> None:
        try:
            self.machine.handle(command, now)
        except RefusedError, NotLoadedError:
            raise
        except Exception as error:
            logger.exception("a bug ended a run", extra={"run_id": self.id})
            self.machine.handle(Abandon(f"internal error: {type(error).__name__}: {error}"), now)
        if self.machine.values.unsaved_bytes:
            self.weigh()

    async def complete_plan(self) -> None:
        """Plan the nodes that had completed when it was loaded, off the event loop."""
        self.machine.complete_plan(await asyncio.to_thread(self.machine.whole_plan))
        if self.lacks_plan:
            self.lacks_plan = False
            self._on_change(self)

    def weigh(self) -> None:
        """Bring its account up to date."""
        if self.account:
            self.account.update(self._streamed_bytes)

    def open_account(self, account: Account) -> None:
        self.account = account

    def share(self, blobs: Mapping[str, str]) -> None:
        """Its first commit names these, which are an earlier run's."""
        self._shared = blobs

    def on_commit(self, hook: CommitHook) -> None:
        """The hook is told the result of the run's next commit. It does not cause one."""
        self._hooks.append(hook)

    def next_commit(self, record: IdempotencyRecord | None = None) -> _Waiter:
        """Resolves once all that has happened so far is on disk, the record with it."""
        if self.retired:
            raise UnavailableError("the run has left this server")
        if record:
            self._idempotency.append(record)
        waiter: _Waiter = asyncio.get_running_loop().create_future()
        self._is_awaited = True
        self.on_commit(partial(_tell_waiter, waiter))
        self._on_change(self)
        return waiter

    async def when[Found](self, probe: Callable[[RunState], Found | None]) -> Found | None:
        """What `probe` first finds in a state that is about to be committed, once it has been.

        It is None if the run leaves memory first.
        """
        answer: asyncio.Future[Found | None] = asyncio.get_running_loop().create_future()
        if probe(self.machine.state) is not None:
            self._on_change(self)
        self._probes.append((probe, answer))
        try:
            return await answer
        finally:
            self._probes.remove((probe, answer))

    def pin(self) -> None:
        self.pins += 1

    def unpin(self) -> None:
        self.pins -= 1

    def note_committed(self, flush: Flush) -> None:
        self.summary = flush.summary
        if flush.saves:
            self.machine.values.saved(flush.saves)

    def note_delay(self, delay: CommitResult) -> None:
        """The commit before its next one is being retried."""
        call_hooks(self._hooks, delay)

    def note_keys(self, node_ids: Sequence[str], key: bytes) -> None:
        """The store has admitted them. The next flush gives back those that have not started."""
        self._keys |= dict.fromkeys(node_ids, key)
        self._may_not_hold += node_ids

    def leave(self) -> None:
        self.leaving = True
        self._on_change(self)

    def retire(self, message: str) -> None:
        self.retired = True
        if self.account:
            self.account.close()
            self.account = None
        self._set_timer(None, 0)
        hooks, self._hooks = self._hooks, []
        call_hooks(hooks, CommitResult(message))
        for _, answer in self._probes:
            if not answer.done():
                answer.set_result(None)

    def flush(self, now: int, may_sleep: bool, may_hand_over: bool) -> Flush | None:
        """Take what can be committed. The caller knows whether attempts hold the run."""
        machine, state = self.machine, self.machine.state
        if self.has_backlog:
            if first := self._first_batches():
                append, saves = self._append_of(first)
                taken = sum(len(batch.events) for batch in first)
                self._streamed_bytes = max(self._streamed_bytes - taken, 0)
                self.dormant = False
                self._on_change(self)
                return Flush(self, append, self.summary, [], (), [], [], saves)
            if machine.values.unwritten:
                return None
        step, ended, self._is_awaited = machine.take(), state.status in RUN_ENDED, False
        append, saves = self._append_of(step.batches)
        self._streamed_bytes = 0

        due = machine.next_due()
        # The run stays in memory to release the key of a handler that has yet to stop.
        owes_key = bool(self._keys) and not self._keys.keys().isdisjoint(machine.lingering_nodes)
        may_sleep = may_sleep and not (ended or step.instructions) and self._can_sleep(due, now)
        self.dormant = (ended or may_sleep) and not owes_key
        lingers = (
            self.dormant and not ended and (state.is_open or len(state.nodes) > LINGERING_NODES)
        )
        if lingers and now < (leaves := state.last_time + int(DORMANT_SECONDS * 10**6)):
            self.dormant, due = False, leaves
        may_leave = (self.dormant or may_hand_over) and not ended
        self.lacks_plan = may_leave and machine.is_partial and machine.wants_checkpoint
        if self.lacks_plan:
            self.dormant = may_hand_over = False
        self._set_timer(due, now)
        wake_time = due if self.dormant else 0
        record = None
        saved = state.status, state.end_time, len(state.nodes)
        if saved != self._saved or wake_time != self._saved_wake_time:
            self._saved, self._saved_wake_time = saved, wake_time
            record = record_of(state, wake_time)

        append.record, append.plan, append.waits = record, self._plan, step.waits
        append.idempotency = self._idempotency
        if self._shared:
            append.blobs, self._shared = {**append.blobs, **self._shared}, {}
        released = self._release_keys(append, step.endings) if self._keys else ()
        if self._saved_types not in (None, len(state.added_types)):
            append.types, self._saved_types = machine.types, len(state.added_types)
        # A run that only waits for its handlers to stop ends here, where they are.
        if may_hand_over and (ended or not machine.is_ending):
            append.hands_over = not (self.pins or step.instructions or machine.owes_work)
        if (self.dormant or append.hands_over) and not ended:
            append.checkpoint = self._checkpoint()
        hooks, self._hooks = self._hooks, []
        for probe, answer in self._probes:
            try:
                if not answer.done() and (found := probe(state)) is not None:
                    hooks.append(partial(_answer_probe, answer, found))
            except Exception as error:  # A faulty probe must not stop the commit loop.
                answer.set_exception(error)
        self._plan, self._idempotency = None, []
        summary, instructions = RunSummary.of(state), step.instructions
        return Flush(self, append, summary, instructions, released, hooks, step.endings, saves)

    def _checkpoint(self) -> bytes | None:
        try:
            return self.machine.checkpoint()
        except Exception:  # It is only a cache of the log, and must not stop the commit loop.
            logger.exception("cannot save a run's checkpoint", extra={"run_id": self.id})
            return None

    def _first_batches(self) -> list[Batch]:
        """Many large values are committed a few at a time, unless a request waits for them."""
        is_plain = self._saved_wake_time == 0 and not (self._is_awaited or self.leaving)
        return self.machine.take_first() if is_plain else []

    def _append_of(self, batches: list[Batch]) -> tuple[Append, list[str]]:
        """With the ids of the values that it saves."""
        state = self.machine.state
        last = state.sequence if state.status in RUN_ENDED else 0
        entries, values, saves = [], dict[str, bytes](), list[str]()
        for batch in batches:
            sequences = batch.first_sequence, batch.last_sequence
            about = state.spec.graph.name, state.labels
            entries.append(
                LogEntry(self.id, *sequences, sequences[1] == last, batch.events, *about)
            )
            if batch.values or batch.logged:
                values |= batch.values
                saves += (*batch.values, *batch.logged)
        append = Append(self.id, entries, values, None, None, ())
        for value_id in self._written.keys() & values.keys() if self._written else ():
            prepared = self._written.pop(value_id)
            append.blobs = {**append.blobs, **prepared.blobs}
            if value_id not in prepared.values:
                del values[value_id]
        return append, saves

    def _release_keys(self, append: Append, endings: list[Ending]) -> list[bytes]:
        node_ids, self._may_not_hold = self._may_not_hold, []
        node_ids += (ending.node_id for ending in endings)
        holds_key = self.machine.holds_key
        append.releasing = {each for each in node_ids if each in self._keys and not holds_key(each)}
        return sorted({self._keys.pop(node_id) for node_id in append.releasing})

    def _set_timer(self, due: int | None, now: int) -> None:
        if due == self._timer_due:
            return
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_due = None, due
        if due is not None:
            # The loop's clock counts whole milliseconds, and stands still while a laptop sleeps.
            seconds = min(-((now - due) // 1000) / 1000, DORMANT_SECONDS)
            self._timer = asyncio.get_running_loop().call_later(seconds, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = self._timer_due = None
        self._on_change(self)

    def _can_sleep(self, due: int | None, now: int) -> bool:
        machine = self.machine
        return (
            not (machine.ready or machine.owes_work)
            and (due is None or due - now > 2 * DORMANT_SECONDS * 1_000_000)
            and not (machine.lacks_types or machine.awaits_reports)
        )


def call_hooks(hooks: Iterable[CommitHook], result: CommitResult) -> None:
    for hook in hooks:
        hook(result)


def _tell_waiter(waiter: _Waiter, result: CommitResult) -> None:
    if waiter.done():
        return
    if result.error and not result.earlier:
        waiter.set_exception(UnavailableError(result.error))
    else:
        waiter.set_result(result.earlier)


def _answer_probe[Found](answer: asyncio.Future[Found], found: Found, result: CommitResult) -> None:
    if result is LANDED and not answer.done():
        answer.set_result(found)
