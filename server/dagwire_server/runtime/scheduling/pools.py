"""Where attempts get slots: in the server itself, or at workers."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Protocol

from dagwire.execution.executor import Execution
from dagwire.execution.reports import Report
from dagwire_server.core.commands import Adopt, Launch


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
    """The server's own pool. Its slots have no state, so this one object also serves as each."""

    is_absent = False
    worker_id = ""

    def __init__(self, executor: Executor, count: int, on_capacity: Callable[[], None]) -> None:
        self.free = self._count = count
        self.idle = asyncio.Event()
        self.idle.set()
        self._executor = executor
        self._on_capacity = on_capacity

    def stop_waiting(self) -> None:
        """Wake those who wait for `idle`, although slots are still in use."""
        self.idle.set()

    def offer(self, wanted: int) -> tuple[str, int]:
        return "", min(wanted, self.free)

    def reserve(self, worker_id: str) -> Slot:
        self.free -= 1
        self.idle.clear()
        return self

    def launch(self, run_id: str, launch: Launch, report: Callable[[Report], None]) -> Execution:
        return self._executor.launch(run_id, launch, report)

    def release(self) -> None:
        self.free += 1
        if self.free == self._count:
            self.idle.set()
        self._on_capacity()

    def settle(self, *, refused: bool) -> None:
        pass
