"""The commit loop: advance the changed runs, commit them as one group, and only then act."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Iterable
from typing import NoReturn

from dagwire_server.base.limits import COMMIT_VALUE_BYTES, INLINE_VALUE_BYTES
from dagwire_server.core.commands import Advance
from dagwire_server.runtime.availability import Availability
from dagwire_server.runtime.clock import Clock
from dagwire_server.runtime.peers import Peers
from dagwire_server.runtime.runs.dirty_set import DirtySet
from dagwire_server.runtime.runs.run import LANDED, CommitResult, Flush, Run, call_hooks
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.runtime.scheduling.dispatcher import Dispatcher
from dagwire_server.runtime.scheduling.launcher import Launcher
from dagwire_server.runtime.watch.bus import Bus
from dagwire_server.store.errors import StoreError
from dagwire_server.store.log import Append, Outcome, Store
from dagwire_server.telemetry.observer import Observer

logger = logging.getLogger(__name__)

_ADVANCE = Advance()
_TURN_SECONDS = 0.01
"""Work that a turn has not reached by then waits for the next, so that requests are served."""
_WRITERS = 4
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.02, 1.0


class Committer:
    """Flushes whenever the writer is free: a group is whatever happened during the last write."""

    def __init__(
        self,
        dirty: DirtySet,
        store: Store,
        peers: Peers,
        run_cache: RunCache,
        dispatcher: Dispatcher,
        launcher: Launcher,
        bus: Bus,
        observer: Observer,
        availability: Availability,
        clock: Clock,
        *,
        may_sleep: bool,
    ) -> None:
        self.turn = asyncio.Lock()
        """Held from the start of a turn until all that follows from its commit is done."""
        self._dirty = dirty
        self._changed = dirty.runs
        self._store = store
        self._peers = peers
        self._run_cache = run_cache
        self._dispatcher = dispatcher
        self._launcher = launcher
        self._bus = bus
        self._observer = observer
        self._may_sleep = may_sleep
        self._availability = availability
        self._clock = clock
        self._writers = asyncio.Semaphore(_WRITERS)
        self._deferred: dict[Run, float] = {}
        """Since when each has waited to commit its large values."""

    async def run_forever(self) -> NoReturn:
        dirty = self._dirty
        while True:
            await dirty.woken.wait()
            async with self.turn:
                dirty.begin_turn()
                flushes = self._take_turn()
                outcomes = await self._write(flushes)
                if not (self._peers.is_sure_of_lease or await self._peers.confirm_lease()):
                    outcomes = [StoreError("this replica has lost its lease")] * len(flushes)
                for flush, outcome in zip(flushes, outcomes, strict=True):
                    self._act_on(flush, outcome)
                if self._dispatcher.has_requests:
                    await self._dispatcher.acquire_limits()
            dirty.end_turn()

    def drop_all(self, message: str) -> None:
        for run in [*self._run_cache.runs.values()]:
            self._drop(run, message)

    def _take_turn(self) -> list[Flush]:
        now, dispatcher = self._clock.now(), self._dispatcher
        starts_nodes = not self._availability.is_draining
        moved = {run.id: run for run in dispatcher.start_granted(now, starts_nodes)}
        for run in self._advance(now):
            moved[run.id] = run
            if run.machine.ready:
                dispatcher.enqueue(run, now)
        if starts_nodes:
            ends = self._clock.monotonic() + _TURN_SECONDS
            for run in dispatcher.start_ready(now):
                moved[run.id] = run
                if self._clock.monotonic() > ends:
                    self._dirty.wake()
                    break
        dispatcher.end_turn(starts_nodes=starts_nodes)
        for run in moved.values():
            self._dirty.discard(run)
            if run.machine.owes_work and not run.machine.values.unwritten:
                self._dirty.add(run)
        runs = self._within_one_commit(moved.values())
        return [flush for run in runs if (flush := self._flush(run, now)) is not None]

    def _within_one_commit(self, runs: Iterable[Run]) -> list[Run]:
        """Runs with large values take turns, so that a commit stays short for all the others."""
        size, heavy, chosen = 0, [], []
        for run in runs:
            values = run.machine.values
            if values.unwritten and run not in self._dirty.writers:
                self._dirty.writers[run] = asyncio.create_task(self._write_ahead(run))
            if run.unsaved_bytes > INLINE_VALUE_BYTES and not values.unwritten:
                heavy.append(run)
            else:
                chosen.append(run)
        if heavy:
            heavy.sort(key=lambda run: self._deferred.setdefault(run, self._clock.monotonic()))
        for run in heavy:
            if size >= COMMIT_VALUE_BYTES:
                self._dirty.add(run)
            else:
                size += run.unsaved_bytes
                del self._deferred[run]
                chosen.append(run)
        return chosen

    async def _write_ahead(self, run: Run) -> None:
        """A value that cannot be written here is left to its commit, which retries."""
        try:
            while unwritten := run.machine.values.unwritten:
                value_id = next(iter(unwritten))
                append = Append(run.id, [], {value_id: unwritten[value_id]}, None, None, ())
                with contextlib.suppress(StoreError):
                    async with self._writers:
                        append = await self._store.write_ahead(append)
                run.note_written(value_id, append)
        finally:
            self._dirty.writers.pop(run, None)

    def _flush(self, run: Run, now: int) -> Flush | None:
        may_sleep = self._may_sleep and not self._launcher.holds_slots(run)
        return run.flush(now, may_sleep, run.leaving and not self._launcher.runs_locally(run))

    def _advance(self, now: int) -> list[Run]:
        """Every run gets one slice before any gets a second, so a large run delays no other."""
        ends, advanced = self._clock.monotonic() + _TURN_SECONDS, []
        for run in self._changed.values():
            advanced.append(run)
            if not run.has_backlog:
                run.apply(_ADVANCE, now)
            if self._clock.monotonic() > ends:
                self._dirty.wake()
                return advanced
        for run in advanced:
            while run.machine.owes_work and not run.has_backlog and self._clock.monotonic() < ends:
                run.apply(_ADVANCE, now)
        return advanced

    async def _write(self, flushes: list[Flush]) -> list[Outcome]:
        """Retry until the store answers. Meanwhile nothing starts, and machines keep results."""
        appends = [flush.append for flush in flushes]
        if not any(append.writes for append in appends):
            await asyncio.sleep(0)
            return [None] * len(flushes)
        began = self._clock.monotonic()
        for failures in itertools.count():
            try:
                outcomes = await self._store.append(appends, resend=failures > 0)
                break
            except StoreError as error:
                if not failures:
                    logger.error("the store failed: retrying", extra={"error": str(error)})
                    self._availability.note_store(works=False)
                late = CommitResult(f"the store is failing: {error}", is_final=False)
                for flush in flushes:
                    call_hooks(flush.hooks, late)
                for run in self._changed.values():
                    run.note_delay(late)
            delay = _FIRST_RETRY_SECONDS * 2 ** min(failures, 16)
            await asyncio.sleep(min(delay, _LONGEST_RETRY_SECONDS))
        self._observer.counters.commits.add(self._clock.monotonic() - began)
        if failures:
            logger.info("the store works again")
            self._availability.note_store(works=True)
        return outcomes

    def _act_on(self, flush: Flush, outcome: Outcome) -> None:
        run = flush.run
        # With an outcome the store has none of this flush, so the machine is wrong. If the run is
        # in the log at all, it goes on from there, as after a crash.
        if isinstance(outcome, StoreError):
            logger.error("the store refused a run", extra={"run_id": run.id, "error": str(outcome)})
            result = CommitResult(f"the store refused the run: {outcome}")
            self._drop(run, result.error, was_refused=True)
            call_hooks(flush.hooks, result)
        elif outcome:
            result = CommitResult("the request id was taken", outcome)
            self._drop(run, result.error)
            call_hooks(flush.hooks, result)
        else:
            self._follow_commit(flush)

    def _follow_commit(self, flush: Flush) -> None:
        run = flush.run
        run.note_committed(flush)
        if not run.dormant:
            self._run_cache.weigh(run)
        if flush.append.entries:
            self._bus.publish(flush.append.entries)
        if flush.append.plan:
            self._observer.counters.runs_started += 1
        if flush.endings:
            self._observer.note_endings(run.machine.state, flush.endings)
        if flush.instructions:
            self._launcher.carry_out(flush)
        call_hooks(flush.hooks, LANDED)
        self._dispatcher.release(flush.released_keys)
        is_idle = run.dormant and not (run.pins or run.id in self._changed)
        if flush.append.hands_over:
            self._drop(run, "the run is being handed over, to be loaded again")
        elif is_idle:
            self._drop(run, "the run has gone idle, and left memory")
        else:
            if run.dormant:  # Most such runs have just left, and so were not weighed above.
                self._run_cache.weigh(run)
            if run.leaving and flush.instructions:
                self._dirty.add(run)

    def _drop(self, run: Run, message: str, *, was_refused: bool = False) -> None:
        run.retire(message)
        self._deferred.pop(run, None)
        if writer := self._dirty.writers.pop(run, None):
            writer.cancel()
        self._dirty.discard(run)
        self._dispatcher.forget(run)
        self._launcher.release_run(run)
        self._run_cache.unload(run, was_refused=was_refused)
        self._bus.release_run(run.id)
