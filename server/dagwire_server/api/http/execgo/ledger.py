"""What has been read of the runs that were sent as tasks. The store has the truth."""

import asyncio
from collections import Counter

from dagwire_server.api.http.execgo import tasks
from dagwire_server.graph.spec import decode_run_spec
from dagwire_server.store.interface import RunFilter, Store

_AFTER_EVERY_ID = "~"
_RUNS_PER_STEP = 100


class Ledger:
    """It grows both ways from where it was begun. Run ids grow with time, so the highest wins."""

    def __init__(self, store: Store, position: int) -> None:
        self._store = store
        self.begun = self.position = position
        self.floor = _AFTER_EVERY_ID
        """Runs with lower ids have yet to be read. Empty once there are none."""
        self.latest: dict[str, tuple[str, int]] = {}
        """By task id: its run, and its place among that run's nodes."""
        self.uncounted: set[str] = set()
        self.total: tasks.Counts = Counter()
        self._counts: dict[str, tasks.Counts] = {}
        self.turn = asyncio.Lock()

    async def read_newer(self, head: int) -> None:
        """Follow the log, which is in the order of commits, whichever replica made them."""
        async with self.turn:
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
        """One step back, so that a long search does not hold up the short ones."""
        async with self.turn:
            if not self.floor:
                return
            matching = RunFilter(labels=tasks.LABELS)
            records = await self._store.list_runs(matching, self.floor, _RUNS_PER_STEP)
            for record in records:
                if tasks.was_sent_as_tasks(record.labels):
                    self.uncounted.add(record.run_id)
                    await self._add(record.run_id)
            self.floor = records[-1].run_id if len(records) == _RUNS_PER_STEP else ""

    def set_counts(self, run_id: str, counts: tasks.Counts) -> None:
        self.total.subtract(self._counts.get(run_id, ()))
        self.total.update(counts)
        self._counts[run_id] = counts
        self.uncounted.discard(run_id)

    async def _add(self, run_id: str) -> None:
        if plan := await self._store.read_plan(run_id):
            for place, node in enumerate(decode_run_spec(plan).graph.nodes):
                self.latest[node.id] = max(self.latest.get(node.id, ("", 0)), (run_id, place))
