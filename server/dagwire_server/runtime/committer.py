"""The commit loop: advance the changed runs, commit them as one group, and only then act."""

import asyncio
import itertools
import logging
import time
from collections.abc import Callable, Iterable
from typing import NoReturn

from dagwire_server.core.commands import Advance
from dagwire_server.core.transitions import RUN_ENDED, RUN_RUNNING
from dagwire_server.errors import UnavailableError
from dagwire_server.runtime import clock
from dagwire_server.runtime.bus import Bus
from dagwire_server.runtime.dispatcher import Dispatcher
from dagwire_server.runtime.executor import Executor
from dagwire_server.runtime.run import Flush, Run
from dagwire_server.store.interface import Outcome, Receipt, Store, StoreError

logger = logging.getLogger(__name__)

_ADVANCE = Advance()
_TURN_SECONDS = 0.02
"""Work that a turn has not reached by then waits for the next, so that requests are served."""
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.02, 2.0


class Committer:
    """Flushes whenever the writer is free: a group is whatever happened during the last write."""

    def __init__(
        self,
        store: Store,
        bus: Bus,
        executor: Executor,
        slots: int,
        *,
        may_sleep: bool,
        on_commit: Callable[[Run], None],
        on_unload: Callable[[Run], None],
        on_store_health: Callable[[bool], None],
    ) -> None:
        self._wake = asyncio.Event()
        self.dispatcher = Dispatcher(executor, slots, self._wake.set)
        self.starts_nodes = True
        self.settled = asyncio.Event()
        """Set while nothing waits to be committed."""
        self.settled.set()
        self._store = store
        self._bus = bus
        self._may_sleep = may_sleep
        self._on_commit = on_commit
        self._on_unload = on_unload
        self._on_store_health = on_store_health
        self._changed: dict[str, Run] = {}

    def note_change(self, run: Run) -> None:
        if not run.retired:
            self._changed[run.id] = run
            self.settled.clear()
            self._wake.set()

    async def run_forever(self) -> NoReturn:
        while True:
            await self._wake.wait()
            self._wake.clear()
            flushes = self._take_turn()
            for flush, outcome in zip(flushes, await self._write(flushes), strict=True):
                self._act_on(flush, outcome)
            if not self._changed:
                self.settled.set()

    def _take_turn(self) -> list[Flush]:
        now, ends = clock.now(), time.monotonic() + _TURN_SECONDS
        moved: dict[str, Run] = {}
        for run in self._changed.values():
            moved[run.id] = run
            run.apply(_ADVANCE, now)
            while run.machine.owes_work and time.monotonic() < ends:
                run.apply(_ADVANCE, now)
            if run.machine.ready:
                self.dispatcher.enqueue(run)
            if time.monotonic() > ends:
                self._wake.set()
                break
        if self.starts_nodes:
            ends = time.monotonic() + _TURN_SECONDS
            for run in self.dispatcher.start_ready(now):
                moved[run.id] = run
                if time.monotonic() > ends:
                    self._wake.set()
                    break
        for run in moved.values():
            self._changed.pop(run.id, None)
            if run.machine.owes_work:
                self.note_change(run)
        return [run.flush(now, self._may_sleep) for run in moved.values()]

    async def _write(self, flushes: list[Flush]) -> list[Outcome]:
        """Until it succeeds nothing starts, and results gather in their machines."""
        appends = [flush.append for flush in flushes]
        if not any(append.entries or append.record or append.receipts for append in appends):
            await asyncio.sleep(0)
            return [None] * len(flushes)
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
        if failures:
            logger.info("the store works again")
            self._on_store_health(True)
        return outcomes

    def _act_on(self, flush: Flush, outcome: Outcome) -> None:
        run, waiters = flush.run, flush.waiters
        if outcome:
            # The store has none of this flush, so the machine is wrong. If the run is in the log
            # at all, it goes on from there, as after a crash.
            self.dispatcher.abort(run)
            self._unload(run)
            if isinstance(outcome, StoreError):
                logger.error(
                    "the store refused a run", extra={"run_id": run.id, "error": str(outcome)}
                )
                everyone = waiters + run.all_waiters()
                fail_waiters(everyone, f"the store refused the run: {outcome}")
                flush.callbacks += run.after_commit
        else:
            run.standing = flush.standing
            self._on_commit(run)
            if flush.append.entries:
                self._bus.publish(flush.append.entries)
            if flush.instructions:
                self.dispatcher.carry_out(flush)
            if at_rest := run.standing.status != RUN_RUNNING:
                waiters += run.rest_waiters
            awaited = (run.rest_waiters or run.probes) and not at_rest
            idle = run.standing.status in RUN_ENDED or (run.dormant and not awaited)
            if idle and run.id not in self._changed:
                self._unload(run)
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(outcome if isinstance(outcome, Receipt) else None)
        for callback in flush.callbacks:
            callback()

    def _unload(self, run: Run) -> None:
        run.retired = True
        run.set_timer(None, 0)
        self._changed.pop(run.id, None)
        self.dispatcher.forget(run)
        self._on_unload(run)


def fail_waiters(waiters: Iterable[asyncio.Future[Receipt | None]], message: str) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_exception(UnavailableError(message))
