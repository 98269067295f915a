"""What one run takes of the server's memory, and how much more it may."""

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
        self._attempts = self._cached = self._unsaved = 0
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
        leads = budget.take_lead(self._machine.state.run_id, self._clock.monotonic())
        return Room.TIGHT if leads else Room.NONE

    def fits(self, size: int) -> bool:
        self.update()
        budget = self._budget
        used = budget.used[Use.ATTEMPTS]
        most = min(budget.capacity * _ATTEMPTS_SHARE - used, budget.capacity - budget.charged)
        return size <= most or not used

    def update(self) -> None:
        machine = self._machine
        values = machine.values
        self._set(
            run_bytes(machine), machine.pacing.attempt_bytes, values.size, values.unsaved_bytes
        )

    def close(self) -> None:
        self._set(0, 0, 0, 0)
        self._machine.limit_memory(Unlimited())
        self._budget.yield_lead(self._machine.state.run_id)

    def _set(self, size: int, attempts: int, cached: int, unsaved: int) -> None:
        budget = self._budget
        if size != self.size:
            budget.charge(size - self.size, Use.RUNS)
            self.size = size
        if (attempts, cached, unsaved) != (self._attempts, self._cached, self._unsaved):
            budget.occupy(_UNSAVED_FACTOR * (unsaved - self._unsaved))
            budget.charge(cached - self._cached, Use.VALUES)
            budget.charge(attempts - self._attempts, Use.ATTEMPTS)
            self._attempts, self._cached, self._unsaved = attempts, cached, unsaved
