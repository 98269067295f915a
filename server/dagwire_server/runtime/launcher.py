"""Carries out what machines have decided, once it is committed."""

from collections.abc import Iterator
from functools import partial

import msgspec

from dagwire_server.core.commands import Adopt, AttemptEnded, AttemptStopped, Launch, Report
from dagwire_server.runtime.cache import Cache
from dagwire_server.runtime.executor import Execution
from dagwire_server.runtime.pools import Seat
from dagwire_server.runtime.run import Flush, Run
from dagwire_server.runtime.workers.fleet import Fleet


class _Attempt(msgspec.Struct):
    seat: Seat
    type: str
    execution: Execution | None = None


class Launcher:
    def __init__(self, fleet: Fleet, cache: Cache) -> None:
        self._fleet = fleet
        self._cache = cache
        self._attempts: dict[str, dict[str, _Attempt]] = {}

    def carry_out(self, flush: Flush) -> None:
        run = flush.run
        report = partial(self._on_report, run)
        for instruction in flush.instructions:
            if isinstance(instruction, Launch):
                attempt = self._begin(run, instruction, seat := run.seats.popleft())
                if instruction.caching:
                    attempt.execution = self._cache.launch(seat, run.id, instruction, report)
                else:
                    attempt.execution = seat.launch(run.id, instruction, report)
            elif isinstance(instruction, Adopt):
                adopted = self._fleet.adopt(run.id, instruction, report)
                self._begin(run, instruction.launch, adopted).execution = adopted
            elif instruction.node_id in self._attempts.get(run.id, ()):
                self._abort(run, instruction.node_id).settle(refused=True)

    def let_go(self, run: Run) -> None:
        """Take back all that a run holds. Its nodes stay running in the log, so its next owner
        finds those of this server interrupted, and adopts those of workers.
        """
        for node_id in [*self._attempts.get(run.id, ())]:
            self._abort(run, node_id)
        while run.seats:
            run.seats.pop().vacate()

    def running_types(self) -> Iterator[str]:
        """One for each attempt."""
        return (each.type for of_run in self._attempts.values() for each in of_run.values())

    def _begin(self, run: Run, launch: Launch, seat: Seat) -> _Attempt:
        attempt = _Attempt(seat, launch.type)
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

    def _abort(self, run: Run, node_id: str) -> Seat:
        attempt = self._end(run, node_id)
        if attempt.execution:
            attempt.execution.abort()
        return attempt.seat

    def _on_report(self, run: Run, report: Report) -> None:
        if isinstance(report, AttemptStopped):
            return
        if isinstance(report, AttemptEnded):
            seat = self._end(run, report.node_id).seat
            if seat.worker_id:
                run.on_landing.append(partial(seat.settle, refused=not run.machine.running(report)))
        run.send(report)
