"""One namespace's runtime as a whole: its parts, its loops, and its shutdown."""

import asyncio
import contextlib
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import NamedTuple, NoReturn, Self

from dagwire.execution.isolation.execution import IsolatingExecutor
from dagwire.v1.worker_pb2 import Hello
from dagwire_server.base.errors import UnavailableError
from dagwire_server.base.limits import Limits
from dagwire_server.base.masking import Secrets
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.core.commands import Extend, Request
from dagwire_server.core.records import NodeState
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_RUNNING, SETTLED, RunStatus
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.spec import GraphSpec, RunSpec
from dagwire_server.nodes.registry import Registry
from dagwire_server.runtime.availability import SHUTTING_DOWN
from dagwire_server.runtime.clock import SYSTEM_CLOCK, Clock
from dagwire_server.runtime.cluster.membership import ClusterMember
from dagwire_server.runtime.committer import Committer
from dagwire_server.runtime.gauges import read_gauges
from dagwire_server.runtime.runs.dirty_set import DirtySet
from dagwire_server.runtime.runs.history import History
from dagwire_server.runtime.runs.idempotency import idempotency_record
from dagwire_server.runtime.runs.launch_gate import LaunchGate
from dagwire_server.runtime.scheduling.dispatcher import Dispatcher
from dagwire_server.runtime.scheduling.launcher import Launcher, committed
from dagwire_server.runtime.scheduling.pools import ServerSlots
from dagwire_server.runtime.scheduling.queues import Queues
from dagwire_server.runtime.scheduling.result_cache import ResultCache
from dagwire_server.runtime.services.files import Files
from dagwire_server.runtime.services.retention import Retention
from dagwire_server.runtime.services.submission import SubmissionService
from dagwire_server.runtime.services.templates import Templates
from dagwire_server.runtime.services.waiter import RunWaiter
from dagwire_server.runtime.topology import CommonParts, Loop, SingleServer, Topology
from dagwire_server.runtime.workers.connections import WorkerConnections
from dagwire_server.runtime.workers.leases import WorkerLeases
from dagwire_server.runtime.workers.session import Session
from dagwire_server.runtime.workers.types import WorkerTypes
from dagwire_server.store.log import Store
from dagwire_server.telemetry.observer import Observer

_UNWIND_SECONDS = 1


class EngineOptions(NamedTuple):
    limits: Limits
    memory: MemoryBudget
    resume: bool = True
    """Whether to go on with the store's unfinished runs without being asked."""
    retention_ms: float = 0
    clock: Clock = SYSTEM_CLOCK
    on_readiness: Callable[[bool], None] = lambda _: None


class Engine:
    @classmethod
    async def open(
        cls,
        store: Store,
        registry: Registry,
        secrets: Secrets,
        options: EngineOptions,
        observer: Observer,
    ) -> Self:
        engine = cls(store, await store.head(), registry, secrets, options, observer)
        await engine.worker_types.refresh()
        loops = await engine._topology.join(engine._committer, engine.leases, engine.worker_types)
        engine.loops = [asyncio.create_task(loop) for loop in (*engine._loops(options), *loops)]
        return engine

    def __init__(
        self,
        store: Store,
        head: int,
        registry: Registry,
        secrets: Secrets,
        options: EngineOptions,
        observer: Observer,
    ) -> None:
        self.loops: list[asyncio.Task[NoReturn]] = []
        """Only a bug ends one of these before a shutdown."""

        limits, clock, catalogue = options.limits, options.clock, dict(registry.catalogue)
        self.clock = clock
        self.limits = limits
        self.memory = options.memory
        self.store = store
        self.secrets = secrets
        self.history = history = History(store, options.memory)
        self.compiler = compiler = Compiler(catalogue, secrets.values.keys(), limits)
        self._dirty = dirty = DirtySet()
        queues = Queues(dirty.wake)

        parts = CommonParts(
            store, head, history, compiler, secrets, dirty, queues, clock, options.on_readiness
        )
        topology = ClusterMember(store.cluster, parts) if store.cluster else SingleServer(parts)
        self._topology: Topology = topology
        self._availability = topology.availability
        self._command_router = topology.router
        self.bus = bus = topology.bus
        self.run_cache = run_cache = topology.run_cache
        peers, directory = topology.peers, topology.directory

        self.worker_types = WorkerTypes(
            store.metadata_store, peers, catalogue, run_cache.reload_for_new_types
        )
        self.waiting = RunWaiter(store, run_cache, history, bus)
        self.submissions = SubmissionService(
            store, history, run_cache, self.worker_types, compiler, secrets, observer
        )
        self.templates = Templates(
            store, self.submissions, compiler, secrets, clock, topology.schedule_timing
        )
        self.retention = Retention(store, bus, history, run_cache, clock)

        self.files = Files(store.blobs, secrets, limits)
        stored = partial(committed, run_cache.runs)
        gate = LaunchGate(catalogue, run_cache.runs, self.memory, limits)
        self._executor = IsolatingExecutor(registry, limits, self.files, stored, gate.turn_of)
        self._slots = ServerSlots(self._executor, limits, queues.note_capacity)
        self.leases = leases = WorkerLeases(peers, directory, queues, catalogue, limits)
        self.connections = WorkerConnections(directory, leases, history, limits, clock)
        launcher = Launcher(leases, ResultCache(store.metadata_store, peers, clock), catalogue)
        measured = run_cache, queues, launcher, directory, bus, catalogue, limits, clock
        observer.measure_with(partial(read_gauges, *measured))
        self._committer = Committer(
            dirty,
            store,
            peers,
            run_cache,
            Dispatcher(store, peers, self._slots, leases, queues, launcher, clock, dirty.wake),
            launcher,
            bus,
            observer,
            topology.availability,
            clock,
            may_sleep=options.resume,
        )

    async def send(self, run_id: str, command: Request, request_id: str) -> RunStatus:
        """Answers once the command is committed."""
        return await self._command_router.send(
            command, idempotency_record(request_id, (run_id, command), run_id)
        )

    async def extend(
        self,
        run_id: str,
        graph: GraphSpec | None,
        request_id: str,
        *,
        close: bool,
        wait: bool,
        author: str = "",
    ) -> tuple[RunStatus, list[NodeState]]:
        """With `wait`, it also gives the new nodes as they then stand."""
        extension = RunSpec(graph, {}) if graph else None
        idempotency = idempotency_record(request_id, (run_id, ("extend", graph, close)), run_id)
        if extension and any(node.type in ("graph", "agent") for node in extension.graph.nodes):
            extension.dry_outputs = (await self.history.view(run_id)).spec.dry_outputs
            await self.submissions.pin_templates(self.compiler.lenient().plan(extension))
        status = await self._command_router.send(Extend(extension, close, author), idempotency)
        if not wait:
            return status, []
        node_ids = [node.id for node in graph.nodes] if graph else []
        unsettled = node_ids.copy()

        def probe(state: RunState) -> tuple[RunStatus, list[NodeState]] | None:
            while unsettled and state.nodes[unsettled[-1]].status in SETTLED:
                unsettled.pop()
            if state.status == RUN_RUNNING and (unsettled or close):
                return None
            return state.status, [copy(state.nodes[node_id]) for node_id in node_ids]

        status, nodes = await self.waiting.until(run_id, probe)
        return status, await self.history.first_page(run_id, nodes)

    async def greet(self, hello: Hello) -> Session:
        self._availability.check()
        await self.worker_types.announce(hello.types)
        self._availability.check()
        if hello.connection <= self.leases.latest_connection(hello.worker_id):
            raise UnavailableError("this worker_id has had a stream with a later connection number")
        return self.connections.open(hello)

    async def shut_down(self, grace_seconds: float) -> None:
        """Start nothing more, let running nodes finish, commit, and end every wait.

        Workers' attempts are not waited for, since each run's next owner adopts them.
        """
        self._availability.drain()
        self._topology.drain()
        ends = self.clock.monotonic() + grace_seconds
        if not any(loop.done() for loop in self.loops):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._slots.until_idle(), grace_seconds)
            with contextlib.suppress(TimeoutError):
                patience = max(ends - self.clock.monotonic(), _UNWIND_SECONDS)
                await asyncio.wait_for(self._dirty.settled.wait(), patience)
        for loop in self.loops:
            loop.cancel()
        self._committer.drop_all(SHUTTING_DOWN)
        self._topology.abandon_requests()
        self.bus.close()
        self.history.forget_all()
        self.connections.close_all(UnavailableError(SHUTTING_DOWN))
        if self._executor.tasks:
            await asyncio.wait(self._executor.tasks, timeout=_UNWIND_SECONDS)
        await self._topology.leave()

    def stop_waiting(self) -> None:
        """Cut short the grace period of a shutdown."""
        self._slots.stop_waiting()

    def _loops(self, options: EngineOptions) -> list[Loop]:
        loops = [
            self._committer.run_forever(),
            self.run_cache.pressure.relieve_forever(may_unload=options.resume),
            self.connections.tick_forever(),
            self.connections.check_unclaimed_forever(),
            self.bus.feed.advance_idle_cursors_forever(),
            self.retention.collect_forever(options.limits.blob_grace_ms),
        ]
        if options.resume:
            loops += [self.run_cache.wake_due_runs(), self.templates.fire_forever()]
        if options.retention_ms:
            loops.append(self.retention.expire_forever(options.retention_ms))
        return loops
