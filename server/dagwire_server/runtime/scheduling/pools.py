"""Where attempts get slots: in the server itself, or at workers."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Final, Protocol

from dagwire.execution.executor import Execution
from dagwire.execution.reports import Report
from dagwire_server.base.limits import Limits
from dagwire_server.core.commands import Adopt, Launch
from dagwire_server.core.ready import Partition

NETWORK: Final = b"network"
"""The pool of the server's network slots. It is not text, so no node type can have its name."""

type PoolName = str | bytes


def pool_of(partition: Partition) -> PoolName | None:
    return NETWORK if partition.service else partition.pool


class Executor(Protocol):
    def launch(self, run_id: str, launch: Launch, report: Callable[[Report], None]) -> Execution:
        """Start an attempt. Unless it is aborted or detached, it reports one AttemptEnded."""


class Slot(Executor, Protocol):
    """Capacity for one attempt. It is reserved before the commit, so none is given twice."""

    @property
    def worker_id(self) -> str:
        """Empty in the server."""

    def release(self) -> None:
        """The attempt has ended, will not start, or is left to the run's next owner."""

    def settle(self, *, refused: bool) -> None:
        """The attempt's end is committed; if `refused`, as something other than its own result."""


class Pool(Protocol):
    @property
    def free(self) -> int: ...

    @property
    def is_absent(self) -> bool:
        """Whether no worker serves the pool."""

    def unused(self, held: int) -> int:
        """`free`, and what other replicas might lend, given how many this server holds."""

    def offer(self, wanted: int) -> tuple[str, int]:
        """A worker's id, or "" for the server, and how many of `wanted` it should take."""

    def reserve(self, worker_id: str) -> Slot: ...


class AdoptedAttempt(Slot, Execution, Protocol):
    """An attempt that a worker was given before its run was loaded here."""


class WorkerPools(Protocol):
    def pool(self, name: str) -> Pool:
        """The workers of a node type."""

    def balance(self, demand: Iterable[tuple[str, int, int]]) -> None:
        """After each turn, this is told `Queues.demand`."""

    def adopt(
        self, run_id: str, adopt: Adopt, report: Callable[[Report], None]
    ) -> AdoptedAttempt: ...


class ServerSlots:
    """The server's own two pools."""

    def __init__(self, executor: Executor, limits: Limits, on_capacity: Callable[[], None]) -> None:
        self.general = _ServerPool(executor, limits.running_nodes, self._note_release)
        self.network = _ServerPool(executor, limits.network_calls, self._note_release)
        self._released = asyncio.Event()
        self._on_capacity = on_capacity
        self._is_waited_for = True

    @property
    def in_use(self) -> int:
        return self.general.in_use + self.network.in_use

    async def until_idle(self) -> None:
        while self.in_use and self._is_waited_for:
            self._released.clear()
            await self._released.wait()

    def stop_waiting(self) -> None:
        """End `until_idle`, although slots are still in use."""
        self._is_waited_for = False
        self._released.set()

    def _note_release(self) -> None:
        self._released.set()
        self._on_capacity()


class _ServerPool:
    """Its slots have no state, so this one object also serves as each."""

    is_absent = False
    worker_id = ""

    def __init__(self, executor: Executor, count: int, on_release: Callable[[], None]) -> None:
        self.free = count
        self.in_use = 0
        self._executor = executor
        self._on_release = on_release

    def unused(self, held: int) -> int:
        return self.free

    def offer(self, wanted: int) -> tuple[str, int]:
        return "", min(wanted, self.free)

    def reserve(self, worker_id: str) -> Slot:
        self.free -= 1
        self.in_use += 1
        return self

    def launch(self, run_id: str, launch: Launch, report: Callable[[Report], None]) -> Execution:
        return self._executor.launch(run_id, launch, report)

    def release(self) -> None:
        self.free += 1
        self.in_use -= 1
        self._on_release()

    def settle(self, *, refused: bool) -> None:
        pass
