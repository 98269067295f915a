"""Shares the slots fairly between runs, and carries out what their machines decide."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import partial

from dagwire_server.core.commands import AttemptEnded, Launch, Report, StartReady
from dagwire_server.runtime.executor import Execution, Executor
from dagwire_server.runtime.run import Flush, Run


class Dispatcher:
    """A slot is taken when a NodeStarted is written, before its commit, so none is given twice."""

    def __init__(self, executor: Executor, slots: int, on_free_slot: Callable[[], None]) -> None:
        self.idle = asyncio.Event()
        self.idle.set()
        self._executor = executor
        self._slots = self._free = slots
        self._on_free_slot = on_free_slot
        self._queue: OrderedDict[str, Run] = OrderedDict()
        self._executions: dict[tuple[str, str], Execution] = {}

    def enqueue(self, run: Run) -> None:
        self._queue[run.id] = run

    def forget(self, run: Run) -> None:
        self._queue.pop(run.id, None)

    def start_ready(self, now: int) -> Iterator[Run]:
        """Deal the free slots round the waiting runs. Yields each run that it has changed."""
        while self._queue and self._free:
            share = max(1, self._free // len(self._queue))
            _, run = self._queue.popitem(last=False)
            launches = run.machine.launches
            run.apply(StartReady(min(share, len(run.machine.ready))), now)
            if taken := run.machine.launches - launches:
                self._free -= taken
                run.busy_slots += taken
                self.idle.clear()
            if run.machine.ready:
                self.enqueue(run)
            yield run

    def carry_out(self, flush: Flush) -> None:
        """The flush is committed."""
        run = flush.run
        report = partial(self._on_report, run)
        for instruction in flush.instructions:
            key = run.id, instruction.node_id
            if isinstance(instruction, Launch):
                self._executions[key] = self._executor.launch(run.id, instruction, report)
            elif execution := self._executions.pop(key, None):
                execution.abort()
                self._release(run)

    def abort(self, run: Run) -> None:
        """Take back all that a run holds."""
        if run.busy_slots:
            for key in [key for key in self._executions if key[0] == run.id]:
                self._executions.pop(key).abort()
            self._release(run, run.busy_slots)

    def _release(self, run: Run, slots: int = 1) -> None:
        self._free += slots
        run.busy_slots -= slots
        if self._free == self._slots:
            self.idle.set()
        if self._queue:
            self._on_free_slot()

    def abort_all(self) -> None:
        """Their nodes stay running in the log, so the next server finds them interrupted."""
        while self._executions:
            self._executions.popitem()[1].abort()

    def _on_report(self, run: Run, report: Report) -> None:
        if isinstance(report, AttemptEnded):
            del self._executions[run.id, report.node_id]
            self._release(run)
        run.send(report)
