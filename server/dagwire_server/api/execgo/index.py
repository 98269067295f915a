"""Finds the latest task of each id, in one namespace."""

from collections.abc import AsyncIterator
from itertools import groupby

from dagwire_server.api.execgo import tasks
from dagwire_server.api.execgo.task_cache import TaskCache
from dagwire_server.api.execgo.tasks import Task
from dagwire_server.base.errors import NotFoundError
from dagwire_server.core.state import RunState
from dagwire_server.runtime.engine import Engine

_MOST_ENTRIES_BEHIND = 100_000
"""A cache that is further behind the log is quicker to begin again than to bring up to date."""


class TaskIndex:
    """Each question first follows the log to its end, and so sees all that has been accepted.

    Earlier runs are read once, and only as far back as an answer needs.
    """

    def __init__(self, engine: Engine) -> None:
        self.history = engine.history
        self._store = engine.store
        self._cache: TaskCache | None = None

    async def find(self, task_id: str) -> Task | None:
        while True:
            cache = await self._current()
            while (found := cache.latest.get(task_id, ("", 0)))[0] < cache.floor:
                await cache.read_older()
            run_id, place = found
            if not run_id:
                return None
            if run := await self._view(run_id):
                return tasks.task_at(run, place)
            await cache.forget(run_id)

    async def find_all(self) -> AsyncIterator[Task]:
        """In the order in which they were sent."""
        return self._tasks_of(await self._whole())

    async def count(self) -> tasks.Counts:
        """Only the runs that have changed since the last count are read."""
        cache = await self._whole()
        for run_id in [*cache.uncounted]:
            async with cache.lock:
                if run := await self._view(run_id):
                    cache.set_counts(run_id, tasks.count(run))
            if not run:
                await cache.forget(run_id)
        return +cache.total

    async def _current(self) -> TaskCache:
        head, cache = await self._store.head(), self._cache
        if cache and cache.position >= head:
            return cache
        # A cache whose first runs have expired is replaced, since nothing else would free them.
        if (
            cache is None
            or head - cache.position > _MOST_ENTRIES_BEHIND
            or await self._store.horizon() > cache.begun
        ):
            cache = self._cache = TaskCache(self._store, head)
        await cache.read_newer(head)
        return cache

    async def _whole(self) -> TaskCache:
        cache = await self._current()
        while cache.floor:
            await cache.read_older()
        return cache

    async def _tasks_of(self, cache: TaskCache) -> AsyncIterator[Task]:
        places = sorted((*place, task_id) for task_id, place in cache.latest.items())
        for run_id, of_run in groupby(places, key=lambda place: place[0]):
            run = await self._view(run_id)
            for _, place, task_id in of_run:
                if task := tasks.task_at(run, place) if run else await self.find(task_id):
                    yield task

    async def _view(self, run_id: str) -> RunState | None:
        """None if the run has been deleted. The log has no event for a deletion."""
        try:
            return await self.history.view(run_id)
        except NotFoundError:
            return None
