"""Finds the latest task of each id, in one namespace."""

from collections.abc import AsyncIterator
from itertools import groupby

from dagwire_server.api.execgo import tasks
from dagwire_server.api.execgo.ledger import Ledger
from dagwire_server.api.execgo.tasks import Task
from dagwire_server.base.errors import NotFoundError
from dagwire_server.core.state import RunState
from dagwire_server.runtime.engine import Engine

_MOST_ENTRIES_BEHIND = 100_000
"""A ledger that is further behind the log is quicker to begin again than to bring up to date."""


class TaskIndex:
    """Each question first follows the log to its end, and so sees all that has been accepted.

    Earlier runs are read once, and only as far back as an answer needs.
    """

    def __init__(self, engine: Engine) -> None:
        self.history = engine.history
        self._store = engine.store
        self._ledger: Ledger | None = None

    async def find(self, task_id: str) -> Task | None:
        while True:
            ledger = await self._current()
            while (found := ledger.latest.get(task_id, ("", 0)))[0] < ledger.floor:
                await ledger.read_older()
            run_id, place = found
            if not run_id:
                return None
            if run := await self._view(run_id):
                return tasks.task_at(run, place)
            await ledger.forget(run_id)

    async def find_all(self) -> AsyncIterator[Task]:
        """In the order in which they were sent."""
        return self._tasks_of(await self._whole())

    async def count(self) -> tasks.Counts:
        """Only the runs that have changed since the last count are read."""
        ledger = await self._whole()
        for run_id in [*ledger.uncounted]:
            async with ledger.turn:
                if run := await self._view(run_id):
                    ledger.set_counts(run_id, tasks.count(run))
            if not run:
                await ledger.forget(run_id)
        return +ledger.total

    async def _current(self) -> Ledger:
        head, ledger = await self._store.head(), self._ledger
        if ledger and ledger.position >= head:
            return ledger
        # Once all that it began with has expired, it holds much that would never be let go.
        if (
            ledger is None
            or head - ledger.position > _MOST_ENTRIES_BEHIND
            or await self._store.horizon() > ledger.begun
        ):
            ledger = self._ledger = Ledger(self._store, head)
        await ledger.read_newer(head)
        return ledger

    async def _whole(self) -> Ledger:
        ledger = await self._current()
        while ledger.floor:
            await ledger.read_older()
        return ledger

    async def _tasks_of(self, ledger: Ledger) -> AsyncIterator[Task]:
        places = sorted((*place, task_id) for task_id, place in ledger.latest.items())
        for run_id, of_run in groupby(places, key=lambda place: place[0]):
            run = await self._view(run_id)
            for _, place, task_id in of_run:
                if task := tasks.task_at(run, place) if run else await self.find(task_id):
                    yield task

    async def _view(self, run_id: str) -> RunState | None:
        """None if it has been deleted, of which the log does not tell."""
        try:
            return await self.history.view(run_id)
        except NotFoundError:
            return None
