"""What has been read of the runs that were sent as tasks. The store has the truth."""

import asyncio
from collections import Counter, defaultdict

from dagwire_server.api.execgo import tasks
from dagwire_server.graph.spec import RunSpec
from dagwire_server.runtime.runs.history import read_plan
from dagwire_server.store.log import RunFilter, Store

_AFTER_EVERY_ID = "~"
_RUNS_PER_STEP = 100


class TaskCache:
    """It reads newer and older runs on demand. A task id belongs to the newest run that has it."""

    def __init__(self, store: Store, position: int) -> None:
        self._store = store
        self.begun = self.position = position
        self.floor = _AFTER_EVERY_ID
        """Runs with lower ids have yet to be read. Empty once there are none."""
        self.latest: dict[str, tuple[str, int]] = {}
        """By task id: its run, and its place among that run's nodes."""
        self._ids: defaultdict[str, set[str]] = defaultdict(set)
        """By run: the ids that it has in `latest`."""
        self._repeated: set[str] = set()
        """The ids whose latest task may hide an earlier one."""
        self.uncounted: set[str] = set()
        self.total: tasks.Counts = Counter()
        self._counts: dict[str, tasks.Counts] = {}
        self.lock = asyncio.Lock()

    async def read_newer(self, head: int) -> None:
        """Follow the log, which is in the order of commits, whichever replica made them."""
        async with self.lock:
            while self.position < head:
                entries, more = await self._store.read_all(self.position)
                for entry in entries:
                    if tasks.was_sent_as_tasks(entry.labels):
                        self.uncounted.add(entry.run_id)
                        if entry.first_sequence == 1:
                            await self._add(entry.run_id)
                    self.position = entry.position
                if not more:
                    self.position = max(self.position, head)

    async def read_older(self) -> None:
        """Reads one page of older runs, so that a long search does not hold up short ones."""
        async with self.lock:
            if not self.floor:
                return
            run_ids, floor = await self._runs_before(self.floor)
            for run_id in run_ids:
                self.uncounted.add(run_id)
                await self._add(run_id)
            self.floor = floor

    async def forget(self, run_id: str) -> None:
        """A deleted run gives each of its ids back to the run that had it before."""
        async with self.lock:
            earlier = await self._find_before(run_id, self._ids[run_id] & self._repeated)
            for task_id in self._ids.pop(run_id):
                del self.latest[task_id]
            for task_id, (holder, place) in earlier.items():
                self._claim(task_id, holder, place)
            self.total.subtract(self._counts.pop(run_id, ()))
            self.uncounted.discard(run_id)

    def set_counts(self, run_id: str, counts: tasks.Counts) -> None:
        self.total.subtract(self._counts.get(run_id, ()))
        self.total.update(counts)
        self._counts[run_id] = counts
        self.uncounted.discard(run_id)

    async def _add(self, run_id: str) -> None:
        for task_id, place in (await self._places(run_id)).items():
            self._claim(task_id, run_id, place)

    def _claim(self, task_id: str, run_id: str, place: int) -> None:
        holder, _ = self.latest.get(task_id, (run_id, place))
        if holder != run_id:
            self._repeated.add(task_id)
        if holder <= run_id:
            self._ids[holder].discard(task_id)
            self._ids[run_id].add(task_id)
            self.latest[task_id] = run_id, place

    async def _find_before(self, before: str, wanted: set[str]) -> dict[str, tuple[str, int]]:
        """Runs with ids below `floor` are left to `read_older`."""
        found: dict[str, tuple[str, int]] = {}
        while wanted and before > self.floor:
            run_ids, before = await self._runs_before(before)
            for run_id in run_ids:
                places = await self._places(run_id)
                found |= {task_id: (run_id, places[task_id]) for task_id in wanted & places.keys()}
                if not (wanted := wanted - places.keys()):
                    break
        return found

    async def _runs_before(self, before: str) -> tuple[list[str], str]:
        """A page of run ids, newest first, and the next page's cursor, or "" after the last."""
        matching = RunFilter(labels=tasks.LABELS)
        records = await self._store.list_runs(matching, before, _RUNS_PER_STEP)
        run_ids = [record.run_id for record in records if tasks.was_sent_as_tasks(record.labels)]
        return run_ids, records[-1].run_id if len(records) == _RUNS_PER_STEP else ""

    async def _places(self, run_id: str) -> dict[str, int]:
        return await read_plan(self._store, run_id, _places_in) or {}


def _places_in(spec: RunSpec) -> dict[str, int]:
    return {node.id: place for place, node in enumerate(spec.graph.nodes)}
