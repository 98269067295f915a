"""One namespace's runtime as a whole: its parts, its loops, and its shutdown."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from copy import copy
from functools import partial
from typing import Any, NamedTuple, NoReturn, Self

from dagwire.execution.executor import LocalExecutor
from dagwire.v1.worker_pb2 import Hello
from dagwire_server.base.errors import UnavailableError
from dagwire_server.base.limits import Limits
from dagwire_server.base.masking import Secrets
from dagwire_server.core.commands import Extend, Request
from dagwire_server.core.records import NodeState
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_RUNNING, SETTLED, RunStatus
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.spec import GraphSpec, RunSpec
from dagwire_server.nodes.registry import Registry
from dagwire_server.runtime.cluster.membership import Membership
from dagwire_server.runtime.cluster.replica import Replica
from dagwire_server.runtime.cluster.transport import PeerTransport
from dagwire_server.runtime.committer import Committer, DirtySet
from dagwire_server.runtime.gauges import read_gauges
from dagwire_server.runtime.runs.command_router import CommandRouter
from dagwire_server.runtime.runs.history import History
from dagwire_server.runtime.runs.idempotency import receipt_for
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.runtime.scheduling.dispatcher import Dispatcher
from dagwire_server.runtime.scheduling.launcher import Launcher
from dagwire_server.runtime.scheduling.pools import ServerSlots
from dagwire_server.runtime.scheduling.queues import Queues
from dagwire_server.runtime.scheduling.result_cache import ResultCache
from dagwire_server.runtime.services.retention import Retention
from dagwire_server.runtime.services.submission import SubmissionService
from dagwire_server.runtime.services.templates import Templates
from dagwire_server.runtime.services.waiter import RunWaiter
from dagwire_server.runtime.watch.bus import Bus
from dagwire_server.runtime.workers.connections import WorkerConnections
from dagwire_server.runtime.workers.leases import WorkerLeases
from dagwire_server.runtime.workers.session import Session
from dagwire_server.runtime.workers.types import WorkerTypes
from dagwire_server.store.log import Store
from dagwire_server.telemetry.observer import Observer

_SHUTTING_DOWN = "the server is shutting down"
_UNWIND_SECONDS = 1


class EngineOptions(NamedTuple):
    limits: Limits
    resume: bool = True
    """Whether to go on with the store's unfinished runs without being asked."""
    retention_ms: float = 0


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
        await engine._replica.join()
        engine.loops = [asyncio.create_task(loop) for loop in engine._loops(options)]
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
        """None of them ends before a shutdown, except by a bug."""
        self.on_readiness: Callable[[bool], None] = lambda _: None
        self._store_works = True
        self._draining = False

        limits, catalogue = options.limits, dict(registry.catalogue)
        self.store = store
        self.secrets = secrets
        self.history = history = History(store)
        self.compiler = compiler = Compiler(catalogue, secrets.values.keys(), limits)
        self._dirty = dirty = DirtySet()
        self._replica = replica = Replica(store.cluster, limits.replica_lease_ms)
        self._transport = transport = PeerTransport(replica)
        self.bus = bus = Bus(store, head, replica)
        self.run_cache = run_cache = RunCache(
            store, replica, history, compiler, secrets, dirty.note_change, self._check_available
        )
        self.worker_types = WorkerTypes(
            store.metadata_store, replica, catalogue, run_cache.reload_for_new_types
        )
        self.waiting = RunWaiter(run_cache, history, bus)
        self.submissions = SubmissionService(
            store, history, run_cache, self.worker_types, compiler, secrets, observer
        )
        self.templates = Templates(store, self.submissions, compiler, secrets)
        self.retention = Retention(store, bus, history, run_cache)
        self._command_router = CommandRouter(store, run_cache, transport)

        self._executor = LocalExecutor(registry, limits)
        self._queues = queues = Queues(dirty.wake)
        self._slots = slots = ServerSlots(self._executor, limits.running_nodes, queues.note_room)
        self.connections = connections = WorkerConnections(transport, history, limits)
        self.leases = leases = WorkerLeases(
            replica, transport, connections, queues, catalogue, limits
        )
        launcher = Launcher(leases, ResultCache(store.metadata_store, replica))
        observer.read_gauges = partial(
            read_gauges, run_cache, queues, launcher, connections, bus, catalogue, limits
        )
        self._committer = Committer(
            dirty,
            store,
            replica,
            run_cache,
            Dispatcher(store, replica, slots, leases, queues, dirty.wake),
            launcher,
            bus,
            observer,
            may_sleep=options.resume,
            on_store_health=self._set_store_health,
        )

    async def send(self, run_id: str, command: Request, request_id: str) -> RunStatus:
        """Answers once the command is committed."""
        return await self._command_router.send(
            command, receipt_for(request_id, (run_id, command), run_id)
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
        receipt = receipt_for(request_id, (run_id, ("extend", graph, close)), run_id)
        if extension and any(node.type in ("graph", "agent") for node in extension.graph.nodes):
            extension.dry_outputs = (await self.history.view(run_id)).spec.dry_outputs
            await self.submissions.pin_templates(self.compiler.lenient().plan(extension))
        status = await self._command_router.send(Extend(extension, close, author), receipt)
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

        return await self.waiting.until(run_id, probe)

    async def greet(self, hello: Hello) -> Session:
        self._check_available()
        await self.worker_types.announce(hello.types)
        self._check_available()
        if hello.connection <= self.leases.latest_connection(hello.worker_id):
            raise UnavailableError("this worker_id has had a stream with a later connection number")
        return self.connections.open(hello)

    async def shut_down(self, grace_seconds: float) -> None:
        """Start nothing more, let running nodes finish, commit, and end every wait.

        Workers' attempts are not waited for, since each run's next owner adopts them.
        """
        self._draining, self._committer.starts_nodes = True, False
        self.on_readiness(False)
        for run in self.run_cache.runs.values() if self._replica.cluster else ():
            run.leave()
        ends = time.monotonic() + grace_seconds
        if not any(loop.done() for loop in self.loops):
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._slots.idle.wait(), grace_seconds)
            with contextlib.suppress(TimeoutError):
                patience = max(ends - time.monotonic(), _UNWIND_SECONDS)
                await asyncio.wait_for(self._dirty.settled.wait(), patience)
        for loop in self.loops:
            loop.cancel()
        self._committer.drop_all(_SHUTTING_DOWN)
        self._command_router.give_up_on(None)
        self.bus.close()
        for session in [*self.connections.sessions.values()]:
            self.connections.close(session, UnavailableError(_SHUTTING_DOWN))
        if self._executor.tasks:
            await asyncio.wait(self._executor.tasks, timeout=_UNWIND_SECONDS)
        if cluster := self._replica.cluster:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._transport.flush(cluster), _UNWIND_SECONDS)
            await self._replica.leave()

    def stop_waiting(self) -> None:
        """Cut short the grace period of a shutdown."""
        self._slots.idle.set()

    def _loops(self, options: EngineOptions) -> list[Coroutine[Any, Any, NoReturn]]:
        loops = [
            self._committer.run_forever(),
            self.leases.tick_forever(),
            self.connections.vet_forever(),
        ]
        loops.append(self.bus.feed.rouse_forever())
        if options.resume:
            loops += [self.run_cache.wake_due_runs(), self.templates.fire_forever()]
        if options.retention_ms:
            loops.append(self.retention.expire_forever(options.retention_ms))
        if cluster := self._replica.cluster:
            membership = Membership(
                self._replica,
                self._committer,
                self.run_cache,
                self._command_router,
                self.leases,
                self.connections,
                self.bus,
                self._tell_readiness,
            )
            loops += [
                membership.keep_forever(cluster),
                self._transport.send_forever(cluster),
                self._transport.receive_forever(cluster),
                self.bus.follow_others(cluster),
                self._queues.poll_forever(),
                self.worker_types.poll_forever(),
            ]
        return loops

    def _set_store_health(self, works: bool) -> None:
        self._store_works = works
        self._tell_readiness()

    def _tell_readiness(self) -> None:
        self.on_readiness(self._store_works and self._replica.is_in_touch and not self._draining)

    def _check_available(self, *, while_draining: bool = False) -> None:
        if self._draining and not while_draining:
            raise UnavailableError(_SHUTTING_DOWN)
        if not (self._store_works and self._replica.is_in_touch):
            raise UnavailableError("the store is failing")
