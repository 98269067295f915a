"""The runs that are in memory. One is there only while it has work; the log has the others."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from typing import NoReturn
from weakref import WeakValueDictionary

from dagwire_server.core.commands import Command
from dagwire_server.core.machine import Machine, whole_spec
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_ENDED
from dagwire_server.errors import UnavailableError
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.plan import Plan
from dagwire_server.limits import DORMANT_SECONDS
from dagwire_server.masking import Secrets
from dagwire_server.runtime import clock
from dagwire_server.runtime.history import History
from dagwire_server.runtime.run import Run
from dagwire_server.store.interface import Store, StoreError

logger = logging.getLogger(__name__)


class Residents:
    def __init__(
        self,
        store: Store,
        history: History,
        compiler: Compiler,
        secrets: Secrets,
        on_change: Callable[[Run], None],
        check_available: Callable[[], None],
    ) -> None:
        self.runs: dict[str, Run] = {}
        self.weight = 0
        self._weights: dict[str, int] = {}
        self.check_available = check_available
        self._store = store
        self._history = history
        self._compiler = compiler
        self._secrets = secrets
        self._on_change = on_change
        self._doors: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def machine(self, plan: Plan, state: RunState, values: dict[str, bytes]) -> Machine:
        return Machine(
            plan, state, values, self._secrets, self._compiler.for_run(dry=state.spec.is_dry)
        )

    def wrap(self, machine: Machine, plan: bytes | None) -> Run:
        return Run(machine, self._on_change, plan)

    def keep(self, run: Run) -> None:
        self.runs[run.id] = run
        self.weigh(run)
        self._on_change(run)

    def weigh(self, run: Run) -> None:
        """Again after each commit, since a run can grow."""
        self.weight += (weight := run.weight) - self._weights.get(run.id, 0)
        self._weights[run.id] = weight

    def unload(self, run: Run) -> None:
        if self.runs.get(run.id) is run:
            del self.runs[run.id]
            self.weight -= self._weights.pop(run.id)

    async def get(self, run_id: str) -> Run:
        """Use the run before the next `await`, after which it may have left again."""
        if run_id not in self.runs:
            async with self.door(run_id) as resident:
                if not resident:
                    self.keep(await self._load(run_id))
        self.check_available()
        return self.runs[run_id]

    async def load_with(self, run_id: str, command: Command) -> bool:
        """Apply a command off the event loop, which is possible only as a run is being loaded."""
        async with self.door(run_id) as resident:
            if not resident:
                run = await self._load(run_id)
                await asyncio.to_thread(run.apply, command, clock.now())
                self.check_available()
                self.keep(run)
            return not resident

    @contextlib.asynccontextmanager
    async def door(self, run_id: str) -> AsyncIterator[Run | None]:
        """Gives the run if it is in memory. If it is not, nobody else loads it meanwhile."""
        async with self._doors.setdefault(run_id, asyncio.Lock()):
            yield self.runs.get(run_id)

    async def wake_due_runs(self) -> NoReturn:
        """Recovers runs at the start, and from then on brings back dormant ones in time."""
        damaged: set[str] = set()
        while True:
            with contextlib.suppress(StoreError, UnavailableError):
                soon = clock.now() + DORMANT_SECONDS * 10**6
                for run_id in await self._store.due_runs(soon, ()):
                    try:
                        await self.get(run_id)
                    except (StoreError, UnavailableError):
                        raise
                    except Exception:
                        if run_id not in damaged and await self._store.read_record(run_id):
                            logger.exception("cannot resume a run", extra={"run_id": run_id})
                        damaged.add(run_id)
            await asyncio.sleep(DORMANT_SECONDS / 2)

    async def _load(self, run_id: str) -> Run:
        state, values = await self._history.load(run_id)
        machine = await asyncio.to_thread(
            lambda: self.machine(
                self._compiler.for_run(dry=state.spec.is_dry)
                .lenient()
                .plan(whole_spec(state, values)),
                state,
                values,
            )
        )
        if machine.lacks_types and state.status not in RUN_ENDED:
            where = {"run_id": run_id, "types": sorted(machine.lacks_types)}
            logger.warning("a run waits for node types that no plugin provides", extra=where)
        return self.wrap(machine, None)
