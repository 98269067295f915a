"""Carries out what machines have decided, once it is committed."""

import asyncio
from collections.abc import Iterator, Mapping
from functools import partial

import msgspec

from dagwire.execution.executor import Execution
from dagwire.execution.reports import AttemptEnded, AttemptStopped, Report
from dagwire_server.core.commands import Abort, Adopt, Launch, LookedUp, LookUp
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.runtime.runs.run import LANDED, CommitResult, Flush, Run
from dagwire_server.runtime.scheduling.crash_suspects import CrashSuspects
from dagwire_server.runtime.scheduling.pools import Slot, WorkerPools
from dagwire_server.runtime.scheduling.result_cache import ResultCache
from dagwire_server.runtime.scheduling.shares import Holder, Shares


class _Attempt(msgspec.Struct):
    slot: Slot
    launch: Launch
    execution: Execution | None = None


class Launcher:
    def __init__(self, workers: WorkerPools, cache: ResultCache, catalogue: Catalogue) -> None:
        self.shares = Shares()
        self._workers = workers
        self._cache = cache
        self._suspects = CrashSuspects(catalogue)
        self._reserved: dict[str, dict[str, Slot]] = {}
        """By run and node: the slots of the launches that are being committed."""
        self._attempts: dict[str, dict[str, _Attempt]] = {}
        self._stopping: dict[str, dict[tuple[str, int], Execution]] = {}
        """By run, node and attempt: those that have ended, and whose handlers have yet to."""
        self._lookups: set[asyncio.Task[None]] = set()

    def assign_slot(self, run: Run, node_id: str, slot: Slot) -> None:
        """The run's next commit launches the node in this slot, or else the slot is released."""
        self._reserved.setdefault(run.id, {})[node_id] = slot

    def holds_slots(self, run: Run) -> bool:
        return run.id in self._attempts or run.id in self._reserved

    def runs_locally(self, run: Run) -> bool:
        """Whether any of the run's attempts is in this server, and so cannot be handed over."""
        return any(not each.slot.worker_id for each in self._attempts.get(run.id, {}).values())

    def carry_out(self, flush: Flush) -> None:
        run = flush.run
        slots = self._reserved.pop(run.id, {})
        report = partial(self._on_report, run)
        for instruction in flush.instructions:
            if isinstance(instruction, Launch):
                attempt = self._begin(run, instruction, slot := slots.pop(instruction.node_id))
                instruction.isolated |= instruction.type in self._suspects
                if instruction.caching:
                    attempt.execution = self._cache.launch(slot, run.id, instruction, report)
                else:
                    attempt.execution = slot.launch(run.id, instruction, report)
            elif isinstance(instruction, Adopt):
                adopted = self._workers.adopt(run.id, instruction, report)
                slot = self.shares.hold(adopted, (Holder(instruction.launch.type, run.id),))
                self._begin(run, instruction.launch, slot).execution = adopted
            elif isinstance(instruction, Abort):
                self._abort(run, instruction.node_id)
            elif isinstance(instruction, LookUp):
                self._lookups.add(task := asyncio.create_task(self._look_up(run, instruction)))
                task.add_done_callback(self._lookups.discard)
            else:
                self._suspects.note(run.id, instruction)
        for unused in slots.values():
            unused.release()

    def release_run(self, run: Run) -> None:
        """Take back all that a run holds. Its nodes stay running in the log, so its next owner
        finds those of this server interrupted, and adopts those of workers.
        """
        for node_id in [*self._attempts.get(run.id, ())]:
            self._await_handler(run, self._end(run, node_id))
        for execution in self._stopping.pop(run.id, {}).values():
            execution.detach()
        for slot in self._reserved.pop(run.id, {}).values():
            slot.release()

    def running_types(self) -> Iterator[str]:
        """The node type of each running attempt."""
        return (each.launch.type for of_run in self._attempts.values() for each in of_run.values())

    def _begin(self, run: Run, launch: Launch, slot: Slot) -> _Attempt:
        attempt = _Attempt(slot, launch)
        self._attempts.setdefault(run.id, {})[launch.node_id] = attempt
        return attempt

    def _end(self, run: Run, node_id: str) -> _Attempt:
        attempt = (attempts := self._attempts[run.id]).pop(node_id)
        if not attempts:
            del self._attempts[run.id]
        attempt.slot.release()
        return attempt

    def _await_handler(self, run: Run, attempt: _Attempt) -> Execution:
        assert attempt.execution
        launch, stopping = attempt.launch, self._stopping.setdefault(run.id, {})
        stopping[launch.node_id, launch.attempt] = attempt.execution
        return attempt.execution

    def _abort(self, run: Run, node_id: str) -> None:
        if node_id in self._attempts.get(run.id, ()):
            attempt = self._end(run, node_id)
            self._await_handler(run, attempt).abort()
            attempt.slot.settle(refused=True)
        else:
            run.send(AttemptStopped(node_id, 0))  # It ended while its cancel was being committed.

    async def _look_up(self, run: Run, look_up: LookUp) -> None:
        found = await self._cache.find(look_up.query)
        if not run.retired:
            run.send(LookedUp(look_up, found))

    def _on_report(self, run: Run, report: Report) -> None:
        if run.retired:
            return
        if isinstance(report, AttemptEnded):
            attempt = self._end(run, report.node_id)
            if (slot := attempt.slot).worker_id:
                run.on_commit(partial(_settle, slot, not run.machine.running(report)))
            if report.lingers:
                self._await_handler(run, attempt)
            if attempt.launch.isolated and not report.failure:
                self._suspects.note_clean_ending(attempt.launch.type)
        elif isinstance(report, AttemptStopped):
            self._stopping[run.id].pop((report.node_id, report.attempt), None)
        run.send(report)


async def committed(runs: Mapping[str, Run], run_id: str) -> None:
    """Wait until all that has happened in a run is stored, or the run has left memory."""
    if (run := runs.get(run_id)) and not run.retired:
        await run.when(lambda _: True)


def _settle(slot: Slot, refused: bool, result: CommitResult) -> None:
    if result is LANDED:
        slot.settle(refused=refused)
