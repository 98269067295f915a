"""How many of a pool's slots one run, or one service, may hold.

This is the dynamic threshold by which network switches share a buffer: a holder gets more only
while it holds less than a multiple of what is still free. One that is alone gets nearly all, and
some slots always remain for a newcomer.
"""

from collections.abc import Callable
from typing import NamedTuple

from dagwire.execution.executor import Execution
from dagwire.execution.reports import Report
from dagwire_server.core.commands import Launch
from dagwire_server.runtime.scheduling.pools import Pool, PoolName, Slot

_HELD_PER_FREE = 16
_ALWAYS_ALLOWED = 7
"""One run may fill a pool this small, where an idle slot would be too great a loss."""


class Holder(NamedTuple):
    pool: PoolName
    name: str
    """A run's id or a service."""


class Shares:
    def __init__(self) -> None:
        self._held: dict[Holder | PoolName, int] = {}

    def allowance(self, holder: Holder, pool: Pool) -> int:
        """How many more slots it may take."""
        unused = pool.unused(self._held.get(holder.pool, 0))
        room = _HELD_PER_FREE * unused + _ALWAYS_ALLOWED - self._held.get(holder, 0)
        return max(room // (_HELD_PER_FREE + 1), 0)

    def hold(self, slot: Slot, holders: tuple[Holder, ...]) -> Slot:
        """The same slot, which counts for these holders until it is released."""
        return _CountedSlot(slot, (holders[0].pool, *holders), self._held)


class _CountedSlot:
    __slots__ = ("_counted_for", "_held", "_slot", "worker_id")

    def __init__(
        self,
        slot: Slot,
        counted_for: tuple[Holder | PoolName, ...],
        held: dict[Holder | PoolName, int],
    ) -> None:
        self._slot, self._counted_for, self._held = slot, counted_for, held
        self.worker_id = slot.worker_id
        for each in counted_for:
            held[each] = held.get(each, 0) + 1

    def launch(self, run_id: str, launch: Launch, report: Callable[[Report], None]) -> Execution:
        return self._slot.launch(run_id, launch, report)

    def release(self) -> None:
        held = self._held
        for each in self._counted_for:
            if count := held.pop(each) - 1:
                held[each] = count
        self._slot.release()

    def settle(self, *, refused: bool) -> None:
        self._slot.settle(refused=refused)
