"""The runtime's front door: takes submissions and commands, and keeps the right runs in memory."""

import asyncio
import contextlib
import hashlib
import logging
from collections.abc import Callable
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary

from dagwire.v1.graph_pb2 import TaskGraph
from dagwire_server.core.commands import Request
from dagwire_server.core.machine import Machine
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUN_ENDED, RunStatus
from dagwire_server.errors import (
    OverloadedError,
    RefusedError,
    RequestIdReusedError,
    UnavailableError,
)
from dagwire_server.graph.compiler import Compiler
from dagwire_server.limits import DORMANT_SECONDS, INLINE_PARSE_BYTES, Limits, over_limit
from dagwire_server.masking import Secrets
from dagwire_server.nodes.registry import Registry
from dagwire_server.runtime import clock
from dagwire_server.runtime.bus import Bus
from dagwire_server.runtime.committer import Committer, fail_waiters
from dagwire_server.runtime.executor import LocalExecutor
from dagwire_server.runtime.history import History
from dagwire_server.runtime.run import Run
from dagwire_server.store.interface import Receipt, Store, StoreError
from dagwire_server.values import encode, quote

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")
_SHUTTING_DOWN = "the server is shutting down"
_UNWIND_SECONDS = 1


class Submission(NamedTuple):
    source: str | TaskGraph
    input_json: str = ""

    async def read(self, reader: Callable[[], _Result]) -> _Result:
        """Call a function that reads this submission: off the event loop, if it is large."""
        size = len(self.source) if isinstance(self.source, str) else self.source.ByteSize()
        if size + len(self.input_json) <= INLINE_PARSE_BYTES:
            return reader()
        return await asyncio.to_thread(reader)


class Engine:
    def __init__(
        self,
        store: Store,
        head: int,
        registry: Registry,
        secrets: Secrets,
        limits: Limits,
        *,
        resume: bool,
    ) -> None:
        """Without `resume` it goes on only with the stored runs that it is asked about."""
        self.store = store
        self.bus = Bus(store, head)
        self.history = History(store)
        self.compiler = Compiler(registry.catalogue, secrets.values.keys(), limits)
        self.on_readiness: Callable[[bool], None] = lambda _: None
        self._secrets = secrets
        self._limits = limits
        self._executor = LocalExecutor(registry, secrets, limits)
        self._committer = Committer(
            store,
            self.bus,
            self._executor,
            limits.running_nodes,
            may_sleep=resume,
            on_unload=self._unload,
            on_store_health=self._set_store_health,
        )
        self._runs: dict[str, Run] = {}
        self._loading: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._weight = 0
        self._store_works = True
        self._draining = False
        self.commit_loop = asyncio.create_task(self._committer.run_forever())
        self._waker = asyncio.create_task(self._wake_due_runs()) if resume else None

    @property
    def resident_runs(self) -> int:
        return len(self._runs)

    async def submit(
        self, submission: Submission, request_id: str, *, wait: bool
    ) -> tuple[RunState, RunStatus]:
        """Gives the run and its committed status. The rest of the state may be ahead of that."""
        self._check_available()
        machine, plan = await submission.read(lambda: self._prepare(submission))
        run = Run(machine, self._committer.note_change, plan)
        receipt = Receipt(request_id, _fingerprint(plan), run.id) if request_id else None
        self._check_available()
        limit = self._limits.unfinished_nodes
        if self._weight and self._weight + run.weight > limit:
            earlier = await self.store.find_receipt(request_id) if receipt else None
            if not earlier:
                work = self._weight + run.weight
                message = over_limit("the unfinished work", work, limit, "unfinished_nodes")
                raise OverloadedError(f"{message}: submit again later")
        else:
            self._keep(run)
            earlier = await run.next_commit(receipt)
        if earlier and receipt:
            _check_same(earlier, receipt)
            run = await self._resident(earlier.run_id)
            await run.next_commit()
        if wait and run.status not in RUN_ENDED:
            if run.dormant:
                run = await self._resident(run.id)
            await run.wait_until_ended()
        return run.machine.state, run.status

    async def send(self, run_id: str, command: Request, request_id: str) -> RunStatus:
        """Answers once the command is committed. Even a refusal waits for what it was based on."""
        receipt = earlier = None
        if request_id:
            receipt = Receipt(request_id, _fingerprint(encode((run_id, command))), run_id)
            if earlier := await self.store.find_receipt(request_id):
                _check_same(earlier, receipt)
        run = await self._resident(run_id)
        try:
            if not earlier:
                run.send(command)
        except RefusedError:
            await run.next_commit()
            raise
        await run.next_commit(receipt)
        return run.status

    async def shut_down(self, grace_seconds: float) -> None:
        """Start nothing more, let running nodes finish, commit, and end every wait."""
        committer = self._committer
        self._draining, committer.starts_nodes = True, False
        self.on_readiness(False)
        if self._waker:
            self._waker.cancel()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(committer.dispatcher.idle.wait(), grace_seconds)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(committer.settled.wait(), _UNWIND_SECONDS)
        self.commit_loop.cancel()
        committer.dispatcher.abort_all()
        for run in self._runs.values():
            fail_waiters(run.commit_waiters + run.end_waiters, _SHUTTING_DOWN)
        self.bus.close()
        if self._executor.tasks:
            await asyncio.wait(self._executor.tasks, timeout=_UNWIND_SECONDS)

    def stop_waiting(self) -> None:
        """Cut short the grace period of a shutdown."""
        self._committer.dispatcher.idle.set()

    def _prepare(self, submission: Submission) -> tuple[Machine, bytes]:
        plan = self.compiler.compile(*submission)
        state = RunState(clock.new_run_id(), plan.spec)
        return Machine(plan, state, {}, self._secrets, self._limits), encode(plan.spec)

    async def _resident(self, run_id: str) -> Run:
        """Use the run before the next `await`: it stays in memory only while it has work."""
        if run_id not in self._runs:
            async with self._loading.setdefault(run_id, asyncio.Lock()):
                if run_id not in self._runs:
                    self._keep(await self._load(run_id))
        self._check_available()
        return self._runs[run_id]

    async def _load(self, run_id: str) -> Run:
        state, values = await self.history.load(run_id)
        machine = await asyncio.to_thread(
            lambda: Machine(
                self.compiler.restore(state.spec), state, values, self._secrets, self._limits
            )
        )
        if machine.lacks_types and state.status not in RUN_ENDED:
            where = {"run_id": run_id, "types": sorted(machine.lacks_types)}
            logger.warning("a run waits for node types that no plugin provides", extra=where)
        return Run(machine, self._committer.note_change, None)

    async def _wake_due_runs(self) -> None:
        """Recovers runs at the start, and from then on brings back dormant ones in time."""
        while True:
            with contextlib.suppress(StoreError):
                for run_id in await self.store.due_runs(clock.now() + DORMANT_SECONDS * 10**6):
                    try:
                        await self._resident(run_id)
                    except UnavailableError:
                        break
                    except Exception:
                        logger.exception("cannot resume a run", extra={"run_id": run_id})
            await asyncio.sleep(DORMANT_SECONDS / 2)

    def _keep(self, run: Run) -> None:
        self._runs[run.id] = run
        self._weight += run.weight
        self._committer.note_change(run)

    def _unload(self, run: Run) -> None:
        if self._runs.get(run.id) is run:
            del self._runs[run.id]
            self._weight -= run.weight

    def _set_store_health(self, works: bool) -> None:
        self._store_works = works
        self.on_readiness(works and not self._draining)

    def _check_available(self) -> None:
        if self._draining:
            raise UnavailableError(_SHUTTING_DOWN)
        if not self._store_works:
            raise UnavailableError("the store is failing")


def _fingerprint(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:16]


def _check_same(earlier: Receipt, receipt: Receipt) -> None:
    if earlier.fingerprint != receipt.fingerprint:
        raise RequestIdReusedError(
            f"request_id {quote(receipt.request_id)} was already used for other content, "
            f"in run {earlier.run_id}"
        )
