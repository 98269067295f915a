"""The runs that are in memory. A run stays only while it has work, and is loaded from its log."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import NoReturn
from weakref import WeakValueDictionary

from dagwire_server.base.errors import OverloadedError, UnavailableError
from dagwire_server.base.limits import (
    DORMANT_SECONDS,
    NODE_BYTES,
    PLANNED_NODE_BYTES,
    SMALL_RESERVATION_BYTES,
)
from dagwire_server.base.masking import SecretChangedError, Secrets
from dagwire_server.core.checkpoint import Specs
from dagwire_server.core.commands import Command, Reclaim
from dagwire_server.core.machine import Machine
from dagwire_server.core.records import Error
from dagwire_server.core.sealed import whole_spec
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_ENDED, RUNNING
from dagwire_server.core.values import Values
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.plan import Plan
from dagwire_server.runtime.availability import Availability
from dagwire_server.runtime.clock import Clock, nap
from dagwire_server.runtime.runs.account import Account
from dagwire_server.runtime.runs.history import History
from dagwire_server.runtime.runs.pressure import Pressure
from dagwire_server.runtime.runs.run import Run
from dagwire_server.runtime.runs.value_loader import ValueLoader
from dagwire_server.store.errors import StoreError
from dagwire_server.store.log import Store

logger = logging.getLogger(__name__)

_LOADS_AT_ONCE = 8
_SHORT_POLL_SECONDS = 1
_SLOW_TO_FREE = 20_000


class RunCache:
    def __init__(
        self,
        store: Store,
        history: History,
        compiler: Compiler,
        secrets: Secrets,
        on_change: Callable[[Run], None],
        availability: Availability,
        clock: Clock,
    ) -> None:
        self.runs: dict[str, Run] = {}
        self.weight = 0
        self._weights: dict[str, int] = {}
        self.check_available = availability.check
        self._store = store
        self.clock = clock
        self._history = history
        self._compiler = compiler
        self._secrets = secrets
        self._on_change = on_change
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._to_reload: set[str] = set()
        """Runs to load again that `due_runs` may not list, since this server still owns them."""
        self._damaged: set[str] = set()
        self._woken = asyncio.Event()
        self.memory = history.memory
        self.loader = ValueLoader(history.values, self.memory, clock)
        self.pressure = Pressure(self.memory, clock, on_change)

    def machine(self, plan: Plan, state: RunState, values: Values) -> Machine:
        compiler = self._compiler.for_run(dry=state.spec.is_dry)
        return Machine(plan, state, values, self._secrets, compiler)

    def wrap(self, machine: Machine, plan: bytes | None) -> Run:
        return Run(machine, self.clock, self._on_change, plan)

    def keep(self, run: Run) -> None:
        self.runs[run.id] = run
        run.open_account(Account(run.machine, self.memory, self.clock))
        self.weigh(run)
        self._on_change(run)

    def weigh(self, run: Run) -> None:
        """This is repeated after each commit, since a run can grow."""
        growth = (weight := run.weight) - self._weights.get(run.id, 0)
        self.weight += growth
        self._weights[run.id] = weight
        run.weigh()
        self.loader.follow_commit(run)
        self.pressure.note(run, has_grown=growth > 0)

    async def apply_in_thread(self, run: Run, command: Command) -> None:
        """Only for a run that the commit loop has yet to see."""
        apply = partial(run.apply, command, self.clock.now())
        await self._history.values.in_thread(run.id, run.machine.values, apply)

    def unload(self, run: Run, *, was_refused: bool) -> None:
        if self.runs.get(run.id) is run:
            del self.runs[run.id]
            self.weight -= self._weights.pop(run.id)
        self.loader.forget(run)
        self.pressure.forget(run)
        if run.summary.node_count > _SLOW_TO_FREE and not run.pins:
            asyncio.get_running_loop().run_in_executor(None, _dismantle, run.machine)
        if was_refused:
            self._to_reload.add(run.id)
        elif run.leaving:
            self._pass_on(run)

    def _pass_on(self, run: Run) -> None:
        """The run has been given up, to be loaded again."""
        self._woken.set()

    def look_for_runs(self) -> None:
        self._woken.set()

    def reload_for_new_types(self) -> None:
        for run in self.runs.values():
            self._reload_if_able(run)
        self._woken.set()

    def _reload_if_able(self, run: Run) -> None:
        if any(name in self._compiler.catalogue for name in run.machine.lacks_types):
            run.leave()

    @contextlib.asynccontextmanager
    async def pin(self, run_id: str) -> AsyncIterator[tuple[Run, bool]]:
        """Load the run and pin it. Also gives whether the commit loop has yet to see it."""
        async with self.lock(run_id) as cached:
            # A run that is finishing its nodes here can still be cancelled.
            self.check_available(while_draining=bool(cached))
            run = cached or await self._load(run_id)
            run.pin()
            try:
                yield run, not cached
            finally:
                run.unpin()
                if cached:
                    self._on_change(run)
            if not cached:
                self.check_available()
                self.keep(run)
                self._reload_if_able(run)
                self._to_reload.discard(run_id)

    @contextlib.asynccontextmanager
    async def lock(self, run_id: str) -> AsyncIterator[Run | None]:
        """Gives the run if it is in memory. If it is not, nobody else loads it meanwhile."""
        async with self._locks.setdefault(run_id, asyncio.Lock()):
            yield self.runs.get(run_id)

    async def resume(self, run_id: str) -> None:
        """An embedded engine resumes only the runs that it is asked for."""
        async with self.pin(run_id):
            pass

    async def wake_due_runs(self) -> NoReturn:
        """Recovers runs that have no owner, and brings back dormant ones in time."""
        while True:
            large: list[tuple[str, int]] = []
            with contextlib.suppress(StoreError):
                soon = self.clock.now() + DORMANT_SECONDS * 10**6
                types = [*self._compiler.catalogue]
                due = {
                    *await self._store.due_runs(soon, types),
                    *self._to_reload,
                } - self.runs.keys()
                order = self._load_order(due)
                run_ids = iter(order)
                await asyncio.gather(
                    *(self._wake_small(run_ids, large) for _ in order[:_LOADS_AT_ONCE])
                )
            lacks_room = False
            for run_id, size in large:
                if self.pressure.may_load(run_id, size):
                    await self._wake(run_id)
                    if run_id not in self.runs:
                        self.memory.lead.give_up(run_id)
                else:
                    lacks_room = True
            await nap(self._woken, _SHORT_POLL_SECONDS if lacks_room else self._poll_seconds())

    def _load_order(self, run_ids: set[str]) -> list[str]:
        return sorted(run_ids)

    def _poll_seconds(self) -> float:
        return DORMANT_SECONDS / 2

    async def _wake_small(self, run_ids: Iterator[str], others: list[tuple[str, int]]) -> None:
        """The others are left to be loaded one at a time, as far as there is room for them."""
        for run_id in run_ids:
            record = await self._store.read_record(run_id)
            size = (NODE_BYTES + PLANNED_NODE_BYTES) * record.node_count if record else 0
            if size > SMALL_RESERVATION_BYTES or not self.pressure.may_load(run_id, size):
                others.append((run_id, size))
            else:
                await self._wake(run_id)

    async def _wake(self, run_id: str) -> None:
        try:
            if run_id not in self._damaged:
                async with self.pin(run_id):
                    pass
        except StoreError, UnavailableError, OverloadedError:
            pass
        except Exception:
            with contextlib.suppress(StoreError):
                if await self._store.read_record(run_id):
                    logger.exception("cannot resume a run", extra={"run_id": run_id})
                    self._damaged.add(run_id)
                self._to_reload.discard(run_id)

    async def _load(self, run_id: str) -> Run:
        state, values, saved = await self._history.load(run_id)
        restore = partial(self._restore, state, values, saved)
        machine = await self._history.values.in_thread(run_id, values, restore)
        values.unpin()
        run = self._wrap_loaded(machine)
        if held := await self._store.held_keys(run_id):
            for node_id, key in held.items():
                run.note_keys([node_id], key)
            run.apply(Reclaim([*held]), self.clock.now())
        if machine.lacks_types and state.status not in RUN_ENDED:
            where = {"run_id": run_id, "types": sorted(machine.lacks_types)}
            logger.warning("a run waits for node types that no plugin provides", extra=where)
        return run

    def _wrap_loaded(self, machine: Machine) -> Run:
        return self.wrap(machine, None)

    def _restore(self, state: RunState, values: Values, saved: Specs) -> Machine:
        # A short or ordinary secret is masked only in runs that name it, in any of their nodes.
        part = None if self._secrets.has_ordinary else saved.usable_part(state)
        try:
            spec, unusable = part or whole_spec(state, values, self._secrets, saved), None
        except SecretChangedError as error:
            spec, unusable = (
                whole_spec(state, values, None, saved),
                Error("SECRET_CHANGED", str(error)),
            )
        compiler = self._compiler.for_run(dry=state.spec.is_dry)
        for name in {node.type for node in state.nodes.values() if node.status == RUNNING}:
            if (kind := compiler.catalogue.get(name)) and kind.load_prices:
                kind.load_prices()
        plan, given = compiler.lenient().plan(spec), (self._secrets, compiler, unusable, saved)
        return Machine(plan, state, values, *given, is_partial=part is not None)


def _dismantle(machine: Machine) -> None:
    """Its nodes go one at a time, and without waiting for the collector to find a cycle."""
    machine.dismantle()
    while machine.state.nodes:
        machine.state.nodes.popitem()
