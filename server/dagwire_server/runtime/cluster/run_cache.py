"""A replica's run cache, which loads a run only after it has become the run's owner."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NoReturn
from weakref import WeakKeyDictionary

from dagwire_server.base.errors import UnavailableError
from dagwire_server.base.masking import Secrets
from dagwire_server.core.machine import Machine
from dagwire_server.core.transitions import RUN_ENDED
from dagwire_server.graph.compiler import Compiler
from dagwire_server.runtime.availability import Availability
from dagwire_server.runtime.clock import Clock
from dagwire_server.runtime.cluster.placement import Adopt, Placement
from dagwire_server.runtime.cluster.replica import Replica
from dagwire_server.runtime.cluster.transport import PeerTransport
from dagwire_server.runtime.peers import FREE_RUNS_HINT
from dagwire_server.runtime.runs.history import History
from dagwire_server.runtime.runs.run import Run
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.runtime.watch.bus import unknown_run
from dagwire_server.store.errors import StoreError
from dagwire_server.store.log import Store

_POLL_SECONDS = 3600
"""Each renewal of the lease also makes it look for runs."""
_ADOPTIONS_AT_ONCE = 4
_WAITING_ADOPTIONS = 10_000
"""Runs beyond this are left to whichever replica polls first."""


class OwnedElsewhereError(UnavailableError):
    def __init__(self, owner: int) -> None:
        super().__init__("another replica has the run")
        self.owner = owner


class ClusterRunCache(RunCache):
    def __init__(
        self,
        replica: Replica,
        transport: PeerTransport,
        placement: Placement,
        store: Store,
        history: History,
        compiler: Compiler,
        secrets: Secrets,
        on_change: Callable[[Run], None],
        availability: Availability,
        clock: Clock,
    ) -> None:
        super().__init__(store, history, compiler, secrets, on_change, availability, clock)
        self._replica = replica
        self._transport = transport
        self._placement = placement
        self._destinations: WeakKeyDictionary[Run, int] = WeakKeyDictionary()
        """For the new runs that their first commit hands over."""
        self._to_adopt: asyncio.Queue[str] = asyncio.Queue()

    def wrap(self, machine: Machine, plan: bytes | None) -> Run:
        """An open run stays, since its client is about to send it commands through this replica."""
        if self.runs:
            self._replica.note_activity()  # It then soon knows the others' loads.
        weight, is_open = len(machine.state.nodes), machine.state.spec.graph.open
        peer = None if is_open else self._placement.choose(self.weight, weight)
        run = Run(machine, self.clock, self._on_change, plan, saves_types=True, leaving=bool(peer))
        if peer:
            self._destinations[run] = peer
        return run

    def unload(self, run: Run, *, was_refused: bool) -> None:
        super().unload(run, was_refused=was_refused)
        self._replica.note_activity()

    def _pass_on(self, run: Run) -> None:
        if not (peer := self._destinations.pop(run, None)):
            super()._pass_on(run)
            self._replica.hint(FREE_RUNS_HINT)
        elif not run.dormant:
            self._transport.send(peer, Adopt(run.id))

    def adopt(self, run_id: str) -> None:
        if self._to_adopt.qsize() < _WAITING_ADOPTIONS:
            self._to_adopt.put_nowait(run_id)

    async def adopt_forever(self) -> NoReturn:
        async def adopt_in_turn() -> NoReturn:
            while True:
                with contextlib.suppress(StoreError):
                    await self._wake(await self._to_adopt.get())

        async with asyncio.TaskGroup() as others:
            for _ in range(_ADOPTIONS_AT_ONCE - 1):
                others.create_task(adopt_in_turn())
            await adopt_in_turn()

    async def resume(self, run_id: str) -> None:
        """The run is left to its owner, or to whichever replica claims it."""

    def _load_order(self, run_ids: set[str]) -> list[str]:
        """Replicas share the runs out by claiming them in different orders."""
        order = sorted(run_ids)
        if self._replica.peers:
            self.clock.random.shuffle(order)
        return order

    def _poll_seconds(self) -> float:
        return _POLL_SECONDS

    async def _load(self, run_id: str) -> Run:
        self._to_reload.add(run_id)  # The claim may land although its answer is lost.
        owner = await self._replica.claim(run_id)
        if owner != self._replica.number:
            self._to_reload.discard(run_id)
            raise unknown_run(run_id) if owner is None else OwnedElsewhereError(owner)
        return await super()._load(run_id)

    def _wrap_loaded(self, machine: Machine) -> Run:
        """A run that lacks node types here is handed over, since another replica may have them."""
        leaving = bool(machine.lacks_types) and machine.state.status not in RUN_ENDED
        return Run(machine, self.clock, self._on_change, None, saves_types=True, leaving=leaving)
