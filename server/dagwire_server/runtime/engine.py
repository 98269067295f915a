"""The runtime as a whole: its parts, its loops, and the one door for commands."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from copy import copy
from typing import Self

from dagwire_server.config import Config
from dagwire_server.core.commands import Extend, Request, Retry
from dagwire_server.core.records import NodeState
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_RUNNING, SETTLED, RunStatus
from dagwire_server.errors import RefusedError, UnavailableError
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.spec import GraphSpec, RunSpec
from dagwire_server.masking import Secrets
from dagwire_server.nodes.registry import Registry
from dagwire_server.runtime.bus import Bus
from dagwire_server.runtime.cache import CachingExecutor
from dagwire_server.runtime.committer import Committer, fail_waiters
from dagwire_server.runtime.executor import LocalExecutor
from dagwire_server.runtime.history import History
from dagwire_server.runtime.intake import Intake
from dagwire_server.runtime.receipts import Claims, check_same, receipt_for
from dagwire_server.runtime.removal import Removal
from dagwire_server.runtime.residents import Residents
from dagwire_server.runtime.run import Run
from dagwire_server.runtime.templates import Templates
from dagwire_server.store.interface import Store

_SHUTTING_DOWN = "the server is shutting down"
_UNWIND_SECONDS = 1


class Engine:
    """One namespace's."""

    @classmethod
    async def open(cls, store: Store, registry: Registry, secrets: Secrets, config: Config) -> Self:
        return cls(store, await store.head(), registry, secrets, config)

    def __init__(
        self,
        store: Store,
        head: int,
        registry: Registry,
        secrets: Secrets,
        config: Config,
    ) -> None:
        self.store, library = store, store.library
        self.bus = Bus(store, head)
        self.history = history = History(store)
        self.compiler = compiler = Compiler(
            registry.catalogue, secrets.values.keys(), config.limits
        )
        self._executor = LocalExecutor(registry, secrets, config.limits)
        self._committer = Committer(
            store,
            self.bus,
            CachingExecutor(self._executor, library, secrets),
            config.limits.running_nodes,
            may_sleep=config.resume,
            on_commit=lambda run: self.residents.weigh(run),
            on_unload=lambda run: self.residents.unload(run),
            on_store_health=self._set_store_health,
        )
        self.residents: Residents = Residents(
            store, history, compiler, secrets, self._committer.note_change, self._check_available
        )
        self.intake = Intake(store, library, history, self.residents, compiler, secrets)
        self.templates = Templates(store, library, self.intake, compiler)
        self.removal = Removal(store, self.bus, history, self.residents)
        self.on_readiness: Callable[[bool], None] = lambda _: None
        self._claims = Claims()
        self._store_works = True
        self._draining = False

        loops = [self._committer.run_forever()]
        if config.resume:
            loops += [self.residents.wake_due_runs(), self.templates.fire_forever()]
        if config.retention_ms:
            loops.append(self.removal.expire_forever(config.retention_ms))
        self.loops = [asyncio.create_task(loop) for loop in loops]
        """None of them ends before a shutdown, except by a bug."""

    async def send(self, run_id: str, command: Request, request_id: str) -> RunStatus:
        """Answers once the command is committed. Even a refusal waits for what it was based on."""
        return (await self._send(run_id, command, request_id, command)).standing.status

    async def extend(
        self, run_id: str, graph: GraphSpec | None, request_id: str, *, close: bool, wait: bool
    ) -> tuple[RunStatus, list[NodeState]]:
        """With `wait`, it also gives the new nodes as they then stand."""
        extension = RunSpec(graph, {}) if graph else None
        content = ("extend", graph, close)
        if extension and any(node.type in ("graph", "agent") for node in extension.graph.nodes):
            run = await self.residents.get(run_id)
            extension.dry_outputs = run.machine.state.spec.dry_outputs
            await self.intake.pin_templates(self.compiler.lenient().plan(extension))
        run = await self._send(run_id, Extend(extension, close), request_id, content)
        if not wait:
            return run.standing.status, []
        node_ids = [node.id for node in graph.nodes] if graph else []
        unsettled = node_ids.copy()

        def probe(state: RunState) -> tuple[RunStatus, list[NodeState]] | None:
            while unsettled and state.nodes[unsettled[-1]].status in SETTLED:
                unsettled.pop()
            if state.status == RUN_RUNNING and (unsettled or close):
                return None
            return state.status, [copy(state.nodes[node_id]) for node_id in node_ids]

        return await (await self.residents.get(run_id)).when(probe)

    async def _send(self, run_id: str, command: Request, request_id: str, content: object) -> Run:
        receipt = receipt_for(request_id, (run_id, content), run_id)
        release = await self._claims.take(request_id, self._check_available)
        try:
            if earlier := await self.store.find_receipt(request_id):
                check_same(earlier, receipt)
            applied = bool(earlier)
            # A retry goes through the whole graph in one step.
            if isinstance(command, Retry) and not applied:
                applied = await self.residents.load_with(run_id, command)
            run = await self.residents.get(run_id)
        except BaseException:
            release()
            raise
        run.after_commit.append(release)
        try:
            if not applied:
                run.send(command)
        except RefusedError:
            await run.next_commit()
            raise
        await run.next_commit(receipt if request_id else None)
        return run

    async def shut_down(self, grace_seconds: float) -> None:
        """Start nothing more, let running nodes finish, commit, and end every wait."""
        committer, (commit_loop, *other_loops) = self._committer, self.loops
        self._draining, committer.starts_nodes = True, False
        self.on_readiness(False)
        for loop in other_loops:
            loop.cancel()
        ends = time.monotonic() + grace_seconds
        if not commit_loop.done():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(committer.dispatcher.idle.wait(), grace_seconds)
            with contextlib.suppress(TimeoutError):
                patience = max(ends - time.monotonic(), _UNWIND_SECONDS)
                await asyncio.wait_for(committer.settled.wait(), patience)
        commit_loop.cancel()
        committer.dispatcher.abort_all()
        for run in self.residents.runs.values():
            fail_waiters(run.all_waiters(), _SHUTTING_DOWN)
        self.bus.close()
        if self._executor.tasks:
            await asyncio.wait(self._executor.tasks, timeout=_UNWIND_SECONDS)

    def stop_waiting(self) -> None:
        """Cut short the grace period of a shutdown."""
        self._committer.dispatcher.idle.set()

    def _set_store_health(self, works: bool) -> None:
        self._store_works = works
        self.on_readiness(works and not self._draining)

    def _check_available(self) -> None:
        if self._draining:
            raise UnavailableError(_SHUTTING_DOWN)
        if not self._store_works:
            raise UnavailableError("the store is failing")
