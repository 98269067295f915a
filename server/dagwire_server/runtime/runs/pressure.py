"""Near the limit of memory: which runs go on, which leave, and which are not let in."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from dagwire_server.base.limits import SMALL_RESERVATION_BYTES
from dagwire_server.base.memory import MemoryBudget, Use
from dagwire_server.base.turns import TENURE_SECONDS
from dagwire_server.runtime.clock import Clock
from dagwire_server.runtime.runs.account import (
    ALL_RUNS_SHARE,
    LARGE_RUNS_SHARE,
    TIGHT_SHARE,
    UNLOADING_SHARE,
)
from dagwire_server.runtime.runs.run import Run

_POLL_SECONDS = 0.02
"""Any namespace, and any request, may give memory back, so stalled runs poll for it."""
_RESTING_SECONDS = 5
"""A large run that has not changed for this long may be unloaded."""


class Pressure:
    def __init__(
        self, budget: MemoryBudget, clock: Clock, on_change: Callable[[Run], None]
    ) -> None:
        self._budget = budget
        self._clock = clock
        self._on_change = on_change
        self._stalled: dict[Run, None] = {}
        self._large: dict[Run, float] = {}
        """When each last committed."""
        self._is_short = asyncio.Event()

    def note(self, run: Run, *, has_grown: bool) -> None:
        """After each of its commits."""
        if not (account := run.account):
            return
        if account.is_large:
            self._large[run] = now = self._clock.monotonic()
            if has_grown and self._excess(TIGHT_SHARE) >= 0:
                self._budget.lead.use(run.id, now)
            if self._excess(UNLOADING_SHARE) > 0:
                self._is_short.set()
        pacing = run.machine.pacing
        if pacing.held or self._budget.attempt_line.places:
            account.keep_in_line()
        if pacing.held or pacing.parents:
            self._stalled.pop(run, None)
            if pacing.is_stalled:
                self._stalled[run] = None
                self._is_short.set()

    def forget(self, run: Run) -> None:
        self._stalled.pop(run, None)
        self._large.pop(run, None)

    def admits(self, size: int) -> bool:
        """Whether there is room for a new run. There always is for one alone."""
        is_large = size > SMALL_RESERVATION_BYTES
        share = LARGE_RUNS_SHARE if is_large else ALL_RUNS_SHARE
        return (
            self._excess(share) + size <= 0
            or self._budget.used[Use.RUNS] <= SMALL_RESERVATION_BYTES < size
        )

    def may_load(self, run_id: str, size: int) -> bool:
        """For a stored run that has work. A large one for which there is no room must lead."""
        if size <= SMALL_RESERVATION_BYTES:
            return self.admits(size)
        if self._excess(TIGHT_SHARE) + size <= 0:
            return True
        lead, now = self._budget.lead, self._clock.monotonic()
        if self._excess(LARGE_RUNS_SHARE) > 0 or not lead.ask(run_id, now, may_displace=True):
            return False
        return lead.use(run_id, now, TENURE_SECONDS)  # Loading it may take long.

    async def relieve_forever(self, *, may_unload: bool) -> NoReturn:
        while True:
            await self._is_short.wait()
            await asyncio.sleep(_POLL_SECONDS)
            # With no room at all, the leader must end: if runs took turns, all would grow.
            may_displace, now = self._excess(LARGE_RUNS_SHARE) <= 0, self._clock.monotonic()
            for run in [*self._stalled]:
                if run.machine.pacing.lacks_room and not run.leaving:
                    self._budget.lead.ask(run.id, now, may_displace=may_displace)
                if not run.machine.pacing.is_stalled or run.machine.pacing.may_go_on:
                    del self._stalled[run]
                    self._on_change(run)
            if may_unload and (excess := self._excess(UNLOADING_SHARE)) > 0:
                self._unload(excess)
            elif not self._stalled:
                self._is_short.clear()

    def _unload(self, excess: float) -> None:
        """A run that has a timer stays, since nothing would bring it back in time."""
        now = self._clock.monotonic()
        for run, changed in self._large.items():
            state = run.machine.state
            rests = now - changed > _RESTING_SECONDS and state.active == sum(
                map(len, state.waiting.values())
            )
            is_idle = (rests or run in self._stalled) and not self._budget.lead.is_held_by(
                run.id, now
            )
            if excess > 0 and is_idle and not (run.leaving or run.machine.next_due()):
                run.leave()
            if run.leaving and run.account:
                excess -= run.account.size

    def _excess(self, share: float) -> float:
        return self._budget.used[Use.RUNS] - self._budget.capacity * share
