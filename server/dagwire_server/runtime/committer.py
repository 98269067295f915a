"""The commit loop: advance the changed runs, commit them as one group, and only then act."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable
from typing import NoReturn

from dagwire_server.core.commands import Advance
from dagwire_server.runtime import clock
from dagwire_server.runtime.cluster.replica import Replica
from dagwire_server.runtime.runs.run import Flush, Run, fail_waiters
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.runtime.scheduling.dispatcher import Dispatcher
from dagwire_server.runtime.scheduling.launcher import Launcher
from dagwire_server.runtime.watch.bus import Bus
from dagwire_server.store.log import IdempotencyRecord, Outcome, Store, StoreError
from dagwire_server.telemetry.observer import Observer

logger = logging.getLogger(__name__)

_ADVANCE = Advance()
_TURN_SECONDS = 0.01
"""Work that a turn has not reached by then waits for the next, so that requests are served."""
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.02, 1.0


class DirtySet:
    """What the commit loop has to look at."""

    def __init__(self) -> None:
        self.changed: dict[str, Run] = {}
        self.woken = asyncio.Event()
        self.wake = self.woken.set
        self.settled = asyncio.Event()
        """Set while nothing waits to be committed."""
        self.settled.set()

    def note_change(self, run: Run) -> None:
        if not (run.retired or run.id in self.changed):
            self.changed[run.id] = run
            self.settled.clear()
            self.wake()


class Committer:
    """Flushes whenever the writer is free: a group is whatever happened during the last write."""

    def __init__(
        self,
        dirty: DirtySet,
        store: Store,
        replica: Replica,
        run_cache: RunCache,
        dispatcher: Dispatcher,
        launcher: Launcher,
        bus: Bus,
        observer: Observer,
        *,
        may_sleep: bool,
        on_store_health: Callable[[bool], None],
    ) -> None:
        self.starts_nodes = True
        self.turn = asyncio.Lock()
        """Held from the start of a turn until all that follows from its commit is done."""
        self._dirty = dirty
        self._changed = dirty.changed
        self._store = store
        self._replica = replica
        self._run_cache = run_cache
        self._dispatcher = dispatcher
        self._launcher = launcher
        self._bus = bus
        self._observer = observer
        self._may_sleep = may_sleep
        self._on_store_health = on_store_health

    async def run_forever(self) -> NoReturn:
        dirty = self._dirty
        while True:
            await dirty.woken.wait()
            async with self.turn:
                dirty.woken.clear()
                flushes = self._take_turn()
                outcomes = await self._write(flushes)
                if not (self._replica.is_sure_of_lease or await self._replica.confirm_lease()):
                    outcomes = [StoreError("this replica has lost its lease")] * len(flushes)
                for flush, outcome in zip(flushes, outcomes, strict=True):
                    self._act_on(flush, outcome)
                if self._dispatcher.applications:
                    await self._dispatcher.judge()
            if not self._changed:
                dirty.settled.set()

    def drop_all(self, message: str) -> None:
        for run in [*self._run_cache.runs.values()]:
            self._drop(run, message)

    def _take_turn(self) -> list[Flush]:
        now, dispatcher = clock.now(), self._dispatcher
        moved = {run.id: run for run in dispatcher.follow_verdicts(now, self.starts_nodes)}
        for run in self._advance(now):
            moved[run.id] = run
            if run.machine.ready:
                dispatcher.enqueue(run, now)
        if self.starts_nodes:
            ends = time.monotonic() + _TURN_SECONDS
            for run in dispatcher.start_ready(now):
                moved[run.id] = run
                if time.monotonic() > ends:
                    self._dirty.wake()
                    break
        dispatcher.end_turn(starts_nodes=self.starts_nodes)
        for run in moved.values():
            self._changed.pop(run.id, None)
            if run.machine.owes_work:
                self._dirty.note_change(run)
        return [run.flush(now, self._may_sleep) for run in moved.values()]

    def _advance(self, now: int) -> list[Run]:
        """A slice for each run before a second for any, so that a large one holds up no other."""
        ends, advanced = time.monotonic() + _TURN_SECONDS, []
        for run in self._changed.values():
            advanced.append(run)
            run.apply(_ADVANCE, now)
            if time.monotonic() > ends:
                self._dirty.wake()
                return advanced
        for run in advanced:
            while run.machine.owes_work and time.monotonic() < ends:
                run.apply(_ADVANCE, now)
        return advanced

    async def _write(self, flushes: list[Flush]) -> list[Outcome]:
        """Until it succeeds nothing starts, and results gather in their machines."""
        appends = [flush.append for flush in flushes]
        if not any(append.writes for append in appends):
            await asyncio.sleep(0)
            return [None] * len(flushes)
        began = time.monotonic()
        for failures in itertools.count():
            try:
                outcomes = await self._store.append(appends, resend=failures > 0)
                break
            except StoreError as error:
                if not failures:
                    logger.error("the store failed: retrying", extra={"error": str(error)})
                    self._on_store_health(False)
                waiting = [flush.waiters for flush in flushes]
                waiting += [run.commit_waiters for run in self._changed.values()]
                fail_waiters(itertools.chain(*waiting), f"the store is failing: {error}")
            delay = _FIRST_RETRY_SECONDS * 2 ** min(failures, 16)
            await asyncio.sleep(min(delay, _LONGEST_RETRY_SECONDS))
        self._observer.counters.commits.add(time.monotonic() - began)
        if failures:
            logger.info("the store works again")
            self._on_store_health(True)
        return outcomes

    def _act_on(self, flush: Flush, outcome: Outcome) -> None:
        run = flush.run
        # With an outcome the store has none of this flush, so the machine is wrong. If the run is
        # in the log at all, it goes on from there, as after a crash.
        if isinstance(outcome, StoreError):
            logger.error("the store refused a run", extra={"run_id": run.id, "error": str(outcome)})
            fail_waiters(flush.waiters, message := f"the store refused the run: {outcome}")
            self._drop(run, message, was_refused=True)
        elif outcome:
            self._drop(run, "the request id was taken")
        else:
            self._follow_commit(flush)
        for waiter in flush.waiters:
            if not waiter.done():
                waiter.set_result(outcome if isinstance(outcome, IdempotencyRecord) else None)
        for callback in flush.callbacks:
            callback()

    def _follow_commit(self, flush: Flush) -> None:
        run = flush.run
        run.summary = flush.summary
        self._run_cache.weigh(run)
        if flush.append.entries:
            self._bus.publish(flush.append.entries)
        if flush.append.plan:
            self._observer.counters.runs_started += 1
        if flush.endings:
            self._observer.note_endings(run.machine.state, flush.endings)
        if flush.instructions:
            self._launcher.carry_out(flush)
        for callback in flush.on_landing:
            callback()
        self._dispatcher.release(flush.released_keys)
        is_idle = run.dormant and not (run.visitors or run.id in self._changed)
        if flush.append.hands_over or is_idle:
            self._drop(run, "the run is moving to another replica")
        elif run.leaving and flush.instructions:
            self._dirty.note_change(run)

    def _drop(self, run: Run, message: str, *, was_refused: bool = False) -> None:
        run.retire(message)
        self._changed.pop(run.id, None)
        self._dispatcher.forget(run)
        self._launcher.let_go(run)
        self._run_cache.unload(run, was_refused=was_refused)
        self._bus.let_go(run.id)
