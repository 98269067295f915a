"""The parts of an engine that differ between a single server and a replica of a cluster."""

from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, NoReturn, Protocol

from dagwire_server.base.masking import Secrets
from dagwire_server.graph.compiler import Compiler
from dagwire_server.runtime.availability import Availability
from dagwire_server.runtime.clock import Clock
from dagwire_server.runtime.committer import Committer
from dagwire_server.runtime.peers import NoPeers, Peers
from dagwire_server.runtime.runs.command_router import CommandRouter
from dagwire_server.runtime.runs.dirty_set import DirtySet
from dagwire_server.runtime.runs.history import History
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.runtime.scheduling.queues import Queues
from dagwire_server.runtime.services.templates import ScheduleTiming
from dagwire_server.runtime.watch.bus import Bus
from dagwire_server.runtime.workers.directory import WorkerDirectory
from dagwire_server.runtime.workers.leases import WorkerLeases
from dagwire_server.runtime.workers.types import WorkerTypes
from dagwire_server.store.log import Store

type Loop = Coroutine[Any, Any, NoReturn]


class CommonParts(NamedTuple):
    """What either topology is built from."""

    store: Store
    head: int
    history: History
    compiler: Compiler
    secrets: Secrets
    dirty: DirtySet
    queues: Queues
    clock: Clock
    on_readiness: Callable[[bool], None]


class Topology(Protocol):
    @property
    def peers(self) -> Peers: ...

    @property
    def availability(self) -> Availability: ...

    @property
    def bus(self) -> Bus: ...

    @property
    def run_cache(self) -> RunCache: ...

    @property
    def router(self) -> CommandRouter: ...

    @property
    def directory(self) -> WorkerDirectory: ...

    @property
    def schedule_timing(self) -> ScheduleTiming: ...

    async def join(
        self, committer: Committer, leases: WorkerLeases, worker_types: WorkerTypes
    ) -> list[Loop]:
        """Get ready to own runs. Gives the loops that the engine must run beside its own."""

    def drain(self) -> None:
        """A shutdown has begun."""

    def abandon_requests(self) -> None:
        """The loops have been cancelled, so no answer from another server can arrive."""

    async def leave(self) -> None:
        """This is the last step of a shutdown."""


class SingleServer:
    """It has the store to itself, so there is nothing to join or to hand over."""

    def __init__(self, parts: CommonParts) -> None:
        store, clock = parts.store, parts.clock
        self.peers = NoPeers()
        self.availability = Availability(self.peers, parts.on_readiness)
        self.bus = Bus(store, parts.head, clock)
        self.run_cache = RunCache(
            store,
            parts.history,
            parts.compiler,
            parts.secrets,
            parts.dirty.add,
            self.availability,
            clock,
        )
        self.router = CommandRouter(store, self.run_cache)
        self.directory = WorkerDirectory(parts.queues.note_capacity)
        self.schedule_timing = ScheduleTiming()

    async def join(
        self, committer: Committer, leases: WorkerLeases, worker_types: WorkerTypes
    ) -> list[Loop]:
        return []

    def drain(self) -> None:
        pass

    def abandon_requests(self) -> None:
        pass

    async def leave(self) -> None:
        pass
