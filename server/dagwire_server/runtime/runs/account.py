"""What one run takes of the server's memory, and how much more it may."""

import math

from dagwire_server.base.limits import SMALL_RESERVATION_BYTES
from dagwire_server.base.memory import MemoryBudget, Use
from dagwire_server.core.machine import Machine
from dagwire_server.core.pacing import Room, Unlimited
from dagwire_server.runtime.clock import Clock

AMPLE_BYTES = 192 << 20
"""However large the budget is, children are made long before their turn only up to here."""
AMPLE_SHARE, TIGHT_SHARE, UNLOADING_SHARE = 0.25, 0.4, 0.5
"""The parts of the budget at which runs grow later, grow one at a time, and leave memory."""
LARGE_RUNS_SHARE, ALL_RUNS_SHARE = 0.6, 0.8
"""The parts at which large runs, and then all, are refused."""
_ATTEMPTS_SHARE = 0.3
_RUN_BYTES = 16 << 10
_UNSAVED_FACTOR = 2
"""The store copies what it writes."""
_UNLIMITED = Unlimited()


def run_bytes(machine: Machine) -> int:
    return _RUN_BYTES + machine.size_bytes


class Account:
    """The machine's `Allowance`."""

    def __init__(self, machine: Machine, budget: MemoryBudget, clock: Clock) -> None:
        self.size = 0
        """Of the run itself, without its values and attempts."""
        self._machine = machine
        self._budget = budget
        self._clock = clock
        self._attempts = self._cached = self._unsaved = self._streamed = 0
        self._run_id = machine.state.run_id
        self._large_starts = machine.pacing.large_starts
        machine.limit_memory(self)

    @property
    def is_large(self) -> bool:
        return self.size > SMALL_RESERVATION_BYTES

    def room(self) -> Room:
        budget = self._budget
        if (used := budget.used[Use.RUNS]) < min(AMPLE_BYTES, budget.capacity * AMPLE_SHARE):
            return Room.AMPLE
        if used < budget.capacity * TIGHT_SHARE or not self.is_large:
            return Room.TIGHT
        may_lead = budget.lead.is_open_to(self._run_id, self._clock.monotonic())
        return Room.TIGHT if may_lead else Room.NONE

    def fits(self, size: int) -> bool:
        self.update(self._streamed)
        budget = self._budget
        used = budget.used[Use.ATTEMPTS]
        most = min(budget.capacity * _ATTEMPTS_SHARE - used, budget.capacity - budget.charged)
        is_next = budget.attempt_line.is_next(self._run_id, self._clock.monotonic())
        return is_next and (size <= most or not used)

    def keep_in_line(self) -> None:
        """After a commit. A run that has started a large attempt goes behind those that wait."""
        pacing, line = self._machine.pacing, self._budget.attempt_line
        if pacing.large_starts != self._large_starts:
            self._large_starts = pacing.large_starts
            line.leave(self._run_id)
        if pacing.held:
            line.join(self._run_id)
        elif line.places.get(self._run_id) == math.inf:
            # The node that was let go has yet to get its slot or its values.
            line.join(self._run_id, self._clock.monotonic())

    def update(self, streamed_bytes: int) -> None:
        machine = self._machine
        values = machine.values
        self._streamed, unsaved = streamed_bytes, values.unsaved_bytes + streamed_bytes
        self._set(
            _RUN_BYTES + machine.size_bytes, machine.pacing.attempt_bytes, values.size, unsaved
        )

    def close(self) -> None:
        if self.is_large:
            self._budget.lead.give_up(self._run_id)
        self._set(0, 0, 0, 0)
        self._machine.limit_memory(_UNLIMITED)
        self._budget.attempt_line.leave(self._run_id)

    def _set(self, size: int, attempts: int, cached: int, unsaved: int) -> None:
        budget = self._budget
        if size != self.size:
            budget.charge(size - self.size, Use.RUNS)
            self.size = size
        if (attempts, cached, unsaved) != (self._attempts, self._cached, self._unsaved):
            budget.large_types |= self._machine.pacing.large_types
            budget.occupy(_UNSAVED_FACTOR * (unsaved - self._unsaved))
            budget.charge(cached - self._cached, Use.VALUES)
            budget.charge(attempts - self._attempts, Use.ATTEMPTS)
            self._attempts, self._cached, self._unsaved = attempts, cached, unsaved
