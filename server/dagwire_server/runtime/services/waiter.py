"""Waits for a run to reach some state, wherever that run is."""

from collections.abc import Callable

from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_RUNNING
from dagwire_server.runtime.runs.history import History
from dagwire_server.runtime.runs.run import RunSummary
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.runtime.watch.bus import Bus
from dagwire_server.store.log import Store


class RunWaiter:
    def __init__(self, store: Store, run_cache: RunCache, history: History, bus: Bus) -> None:
        self._store = store
        self._run_cache = run_cache
        self._history = history
        self._bus = bus

    async def until[Found](self, run_id: str, probe: Callable[[RunState], Found | None]) -> Found:
        """What `probe` first finds in a committed state."""
        if (run := self._run_cache.runs.get(run_id)) and (found := await run.when(probe)):
            return found
        state = run = None
        with self._bus.runs.to(run_id, is_watcher=False) as subscription:
            while not (found := probe(state := await self._history.catch_up(run_id, state))):
                await subscription.wait()
        return found

    async def at_rest(self, run_id: str) -> RunSummary:
        """Until the run has ended, is paused, or needs a person."""
        if (run := self._run_cache.runs.get(run_id)) and (found := await run.when(_at_rest)):
            return found
        del run  # It may have been unloaded to free its memory.
        with self._bus.runs.to(run_id, is_watcher=False) as subscription:
            while True:
                record = await self._store.read_record(run_id)
                may_rest = not record or record.status != RUN_RUNNING
                if may_rest and (found := _at_rest(await self._history.view(run_id))):
                    return found
                await subscription.wait()


def _at_rest(state: RunState) -> RunSummary | None:
    return None if state.status == RUN_RUNNING else RunSummary.of(state)
