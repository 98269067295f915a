"""Carries out what machines have decided, once it is committed."""

import asyncio
from collections.abc import Iterator
from functools import partial

import msgspec

from dagwire.execution.executor import Execution
from dagwire.execution.reports import AttemptEnded, AttemptStopped, Report
from dagwire_server.core.commands import Abort, Adopt, Launch, LookedUp, LookUp
from dagwire_server.runtime.runs.run import Flush, Run
from dagwire_server.runtime.scheduling.pools import Slot
from dagwire_server.runtime.scheduling.result_cache import ResultCache
from dagwire_server.runtime.scheduling.suspects import Suspects
from dagwire_server.runtime.workers.leases import WorkerLeases


class _Attempt(msgspec.Struct):
    seat: Slot
    launch: Launch
    execution: Execution | None = None


class Launcher:
    def __init__(self, leases: WorkerLeases, cache: ResultCache) -> None:
        self._leases = leases
        self._cache = cache
        self._suspects = Suspects(leases.catalogue)
        self._attempts: dict[str, dict[str, _Attempt]] = {}
        self._stopping: dict[str, dict[tuple[str, int], Execution]] = {}
        """By run, node and attempt: those that have ended, and whose handlers have yet to."""
        self._lookups: set[asyncio.Task[None]] = set()

    def carry_out(self, flush: Flush) -> None:
        run = flush.run
        report = partial(self._on_report, run)
        for instruction in flush.instructions:
            if isinstance(instruction, Launch):
                attempt = self._begin(run, instruction, seat := run.seats.popleft())
                instruction.isolated |= instruction.type in self._suspects
                if instruction.caching:
                    attempt.execution = self._cache.launch(seat, run.id, instruction, report)
                else:
                    attempt.execution = seat.launch(run.id, instruction, report)
            elif isinstance(instruction, Adopt):
                adopted = self._leases.adopt(run.id, instruction, report)
                self._begin(run, instruction.launch, adopted).execution = adopted
            elif isinstance(instruction, Abort):
                self._abort(run, instruction.node_id)
            elif isinstance(instruction, LookUp):
                self._lookups.add(task := asyncio.create_task(self._look_up(run, instruction)))
                task.add_done_callback(self._lookups.discard)
            else:
                self._suspects.note(run.id, instruction)

    def let_go(self, run: Run) -> None:
        """Take back all that a run holds. Its nodes stay running in the log, so its next owner
        finds those of this server interrupted, and adopts those of workers.
        """
        for node_id in [*self._attempts.get(run.id, ())]:
            self._await_handler(run, self._end(run, node_id))
        for execution in self._stopping.pop(run.id, {}).values():
            execution.detach()
        while run.seats:
            run.seats.pop().vacate()

    def running_types(self) -> Iterator[str]:
        """One for each attempt."""
        return (each.launch.type for of_run in self._attempts.values() for each in of_run.values())

    def _begin(self, run: Run, launch: Launch, seat: Slot) -> _Attempt:
        attempt = _Attempt(seat, launch)
        self._attempts.setdefault(run.id, {})[launch.node_id] = attempt
        run.attempts += 1
        return attempt

    def _end(self, run: Run, node_id: str) -> _Attempt:
        attempt = self._attempts[run.id].pop(node_id)
        run.attempts -= 1
        if not run.attempts:
            del self._attempts[run.id]
        run.busy_slots -= not attempt.seat.worker_id
        attempt.seat.vacate()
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
            attempt.seat.settle(refused=True)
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
            if (seat := attempt.seat).worker_id:
                run.on_landing.append(partial(seat.settle, refused=not run.machine.running(report)))
            if report.lingers:
                self._await_handler(run, attempt)
            if attempt.launch.isolated and not report.failure:
                self._suspects.note_clean_ending(attempt.launch.type)
        elif isinstance(report, AttemptStopped):
            self._stopping[run.id].pop((report.node_id, report.attempt), None)
        run.send(report)
