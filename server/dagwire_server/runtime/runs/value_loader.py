"""Brings in the values that runs wait for, and evicts those that were used longest ago."""

import asyncio
import contextlib
import logging
from typing import NamedTuple

from dagwire_server.base.errors import NotFoundError
from dagwire_server.base.memory import MemoryBudget, Use, work_apart
from dagwire_server.core.commands import Abandon, Command, Loaded
from dagwire_server.core.records import Stored
from dagwire_server.core.values import DECODED_FACTOR, NotLoadedError
from dagwire_server.runtime.clock import Clock
from dagwire_server.runtime.runs.run import Run
from dagwire_server.runtime.runs.value_reader import ValueReader
from dagwire_server.store.errors import StoreError

logger = logging.getLogger(__name__)

_CACHE_SHARE, _CACHE_BYTES = 0.1, 256 << 20
"""The cache of all runs has the smaller of these."""
_RESERVED_SECONDS = 5
"""How long a load keeps its reservation for nodes that still wait for a rate, a key or a slot."""
_KEPT_SHARE = 0.25
"""Values stay for nodes that wait longer, up to this. Half of it is for runs that have none yet."""
_RETRY_SECONDS = 1


class _Kept(NamedTuple):
    """Values that would otherwise be missing again each time that their nodes' turn comes."""

    node_ids: list[str]
    texts: dict[str, bytes]

    @property
    def size(self) -> int:
        return sum(map(len, self.texts.values()))


class ValueLoader:
    def __init__(self, reader: ValueReader, budget: MemoryBudget, clock: Clock) -> None:
        self._reader = reader
        self._budget = budget
        self._clock = clock
        self._cache_bytes = int(min(budget.capacity * _CACHE_SHARE, _CACHE_BYTES))
        self._tasks: dict[Run, asyncio.Task[None]] = {}
        self._cached: dict[Run, None] = {}
        """The runs that have values in memory, least recently changed first."""
        self._kept: dict[Run, list[_Kept]] = {}
        self._kept_bytes = 0

    def follow_commit(self, run: Run) -> None:
        if run in self._kept and run not in self._tasks:
            self._unpin_used(run)
        if (run.lacks_plan or run.machine.loads) and run not in self._tasks:
            self._tasks[run] = asyncio.create_task(self._serve(run))
        if run.machine.values.size:
            self._cached.pop(run, None)
            self._cached[run] = None
            self._evict()

    def forget(self, run: Run) -> None:
        if run.machine.values.size:  # Its account is closed, but a request may yet hold the run.
            run.machine.values.trim(0)
        self._cached.pop(run, None)
        for kept in self._kept.pop(run, ()):
            self._charge(-kept.size)
        if task := self._tasks.pop(run, None):
            task.cancel()

    async def apply(self, run: Run, request: Command) -> None:
        """Apply a request, once it has the values that it reads."""
        texts: dict[str, bytes] = {}
        while True:
            for value_id, text in texts.items():
                run.machine.values.add(value_id, text)
            try:
                return run.apply(request, self._clock.now())
            except NotLoadedError as missing:
                texts |= await self._read(run, missing.wanted)

    def _evict(self) -> None:
        while self._cached and (excess := self._budget.used[Use.VALUES] - self._cache_bytes) > 0:
            values = (run := next(iter(self._cached))).machine.values
            values.trim(max(values.size - excess, 0))
            run.weigh()
            if not values.size:
                del self._cached[run]

    async def _serve(self, run: Run) -> None:
        work_apart()
        try:
            while run.lacks_plan or run.machine.loads:
                if run.lacks_plan:
                    await run.complete_plan()
                else:
                    await self._load(run, run.machine.loads.begin())
        except Exception as error:
            logger.exception("cannot load a run's values", extra={"run_id": run.id})
            cause = error if isinstance(error, NotFoundError) else repr(error)
            run.send(Abandon(f"a value cannot be read: {cause}"))
        finally:
            self._tasks.pop(run, None)

    async def _load(self, run: Run, wanted: list[Stored]) -> None:
        machine, loads = run.machine, run.machine.loads
        if machine.wants_whole_plan:
            await run.complete_plan()
        async with self._budget.reserve(DECODED_FACTOR * sum(each.size_bytes for each in wanted)):
            texts = await self._read_until_done(run, wanted)
            if machine.loads is not loads:  # A retry has begun the run's work afresh.
                return
            run.send(Loaded(texts))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RESERVED_SECONDS):
                    await run.when(lambda _: machine.has_used_loaded or None)
            self._keep(run, _Kept([*loads.served], texts))
            self._unpin_used(run)

    def _keep(self, run: Run, kept: _Kept) -> None:
        most = self._budget.capacity * _KEPT_SHARE / (2 if run in self._kept else 1)
        if not run.retired and (not self._kept_bytes or self._kept_bytes + kept.size <= most):
            self._kept.setdefault(run, []).append(kept)
            self._charge(kept.size)

    def _unpin_used(self, run: Run) -> None:
        values, ready = run.machine.values, run.machine.ready
        values.unpin()
        for kept in self._kept.pop(run, ()):
            if any(node_id in ready for node_id in kept.node_ids):
                self._kept.setdefault(run, []).append(kept)
                values.pin(kept.texts)
            else:
                self._charge(-kept.size)

    def _charge(self, size: int) -> None:
        self._kept_bytes += size
        self._budget.charge(size)

    async def _read_until_done(self, run: Run, wanted: list[Stored]) -> dict[str, bytes]:
        while True:
            try:
                return await self._read(run, wanted)
            except StoreError as error:
                logger.error("cannot read values: retrying", extra={"error": str(error)})
                await asyncio.sleep(_RETRY_SECONDS)

    async def _read(self, run: Run, wanted: list[Stored]) -> dict[str, bytes]:
        peek = run.machine.values.peek
        texts = {each.value_id: text for each in wanted if (text := peek(each)) is not None}
        missing = [each for each in wanted if each.value_id not in texts]
        return texts | await self._reader.read_all(run.id, missing)
