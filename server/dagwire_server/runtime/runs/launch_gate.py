"""Starts users' handlers a few at a time, since any may give a large output at once."""

import asyncio
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

from dagwire.execution.reports import Job
from dagwire_server.base.limits import Limits
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.runtime.runs.run import Run

_COPIES = 3
"""An output is in memory this many times over while it is written as JSON and committed."""
_UNCOMMITTED_SHARE = 0.9
_POLL_SECONDS = 0.005
_SLOW_PASS_SECONDS, _LONGEST_GAP_SECONDS = 0.02, 0.2
"""After a slow pass the types with large outputs wait as long again, so that others are served."""


class _Waiting(NamedTuple):
    type: str
    turn: asyncio.Future[None]


class LaunchGate:
    """One pass of the event loop starts no more than the budget has room for the outputs of.

    Coroutines run one after another, so those of a type go straight on until one of them has given
    a large output. By the next pass the handlers that return at once have done so, and a run with
    outputs still to commit starts no more until it has. Types that have given large outputs start
    singly, and not at all while commits are far behind. The built-in types reserve their memory
    themselves.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        runs: Mapping[str, Run],
        budget: MemoryBudget,
        limits: Limits,
    ) -> None:
        self._catalogue = catalogue
        self._runs = runs
        self._budget = budget
        self._output_bytes = _COPIES * limits.value_bytes
        self._started = 0
        """Since the last pass began. No pass is needed until they fill one."""
        self._large_began: float | None = None
        self._gap_ends = 0.0
        self._waiting: dict[str, deque[_Waiting]] = {}
        """By run. The runs take turns."""
        self._next_pass: asyncio.Handle | None = None

    def turn_of(self, run_id: str, launch: Job) -> asyncio.Future[None] | None:
        """What an attempt must await just before its handler is called, if anything."""
        if (kind := self._catalogue[launch.type]).is_builtin:
            return None
        if launch.type not in self._budget.large_types and run_id not in self._waiting:
            if not kind.blocking:
                return None
            if self._started < self._burst():
                self._started += 1
                return None
        loop = asyncio.get_running_loop()
        waiting = _Waiting(launch.type, loop.create_future())
        self._waiting.setdefault(run_id, deque()).append(waiting)
        self._next_pass = self._next_pass or loop.call_soon(self._end_pass)
        return waiting.turn

    def _end_pass(self) -> None:
        """It is called before most of the handlers that were just started have had their turn."""
        self._next_pass = asyncio.get_running_loop().call_soon(self._begin_pass)

    def _begin_pass(self) -> None:
        loop, budget = asyncio.get_running_loop(), self._budget
        now, began, self._large_began = loop.time(), self._large_began, None
        if began is not None and now - began > _SLOW_PASS_SECONDS:
            self._gap_ends = now + min(now - began, _LONGEST_GAP_SECONDS)
        is_behind = budget.occupied > budget.capacity * _UNCOMMITTED_SHARE
        turns = deque(run_id for run_id in self._waiting if not self._has_backlog(run_id))
        most, self._started = self._burst(), 0
        while turns and self._started < most:
            if self._waiting[run_id := turns.popleft()][0].type in budget.large_types:
                if is_behind or now < self._gap_ends or self._large_began is not None:
                    continue
                self._large_began = now
            waiting = (queue := self._waiting.pop(run_id)).popleft()
            if not waiting.turn.cancelled():
                self._started += 1
                waiting.turn.set_result(None)
            if queue:
                self._waiting[run_id] = queue
                turns.append(run_id)
        self._next_pass = None
        if self._started:
            self._next_pass = loop.call_soon(self._begin_pass)
        elif self._waiting:
            self._next_pass = loop.call_later(_POLL_SECONDS, self._begin_pass)

    def _burst(self) -> int:
        budget = self._budget
        return max(1, (budget.free - budget.occupied) // self._output_bytes)

    def _has_backlog(self, run_id: str) -> bool:
        run = self._runs.get(run_id)
        return run is not None and run.has_backlog
