"""Where attempts find room to run: the server's own slots, or workers."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from dagwire.execution.executor import Execution, Executor
from dagwire.execution.reports import Report
from dagwire_server.core.commands import Launch


class Slot(Executor, Protocol):
    """Room for one attempt. It is taken before NodeStarted's commit, so none is given twice."""

    @property
    def worker_id(self) -> str:
        """Empty in the server."""

    def vacate(self) -> None:
        """The attempt has ended, will not start, or is left to the run's next owner."""

    def settle(self, *, refused: bool) -> None:
        """The attempt's end is committed; if `refused`, as something other than its own result."""


class Pool(Protocol):
    @property
    def room(self) -> int: ...

    @property
    def is_absent(self) -> bool:
        """Whether there is nobody who could have room."""

    def offer(self, wanted: int) -> tuple[str, int]:
        """A worker's id, or "" for the server, and how many of `wanted` it should take."""

    def seat(self, worker_id: str) -> Slot: ...


class ServerSlots:
    """A pool whose seats are all alike, so that it is each of them too."""

    is_absent = False
    worker_id = ""

    def __init__(self, executor: Executor, count: int, on_room: Callable[[], None]) -> None:
        self.room = self._count = count
        self.idle = asyncio.Event()
        self.idle.set()
        self._executor = executor
        self._on_room = on_room

    def offer(self, wanted: int) -> tuple[str, int]:
        return "", min(wanted, self.room)

    def seat(self, worker_id: str) -> Slot:
        self.room -= 1
        self.idle.clear()
        return self

    def launch(self, run_id: str, launch: Launch, report: Callable[[Report], None]) -> Execution:
        return self._executor.launch(run_id, launch, report)

    def vacate(self) -> None:
        self.room += 1
        if self.room == self._count:
            self.idle.set()
        self._on_room()

    def settle(self, *, refused: bool) -> None:
        pass
