"""Deletes runs that have ended, on request or by age, and the blobs that nothing names."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Sequence
from typing import NoReturn

from dagwire.execution.reports import AttemptStopped
from dagwire_server.base.errors import WrongStateError
from dagwire_server.base.limits import DELETIONS_PER_COMMIT
from dagwire_server.core.transitions import RUN_ENDED, RUN_STATUS_NAMES
from dagwire_server.runtime.clock import Clock
from dagwire_server.runtime.runs.history import History
from dagwire_server.runtime.runs.idempotency import check_same, idempotency_record
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.runtime.watch.bus import Bus, unknown_run
from dagwire_server.store.errors import StoreError
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.log import Store

logger = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 600
_IDLE_COLLECTION_SECONDS = 3600
_GATHERING_SECONDS = 5
"""A collection waits this long for more to do."""


class Retention:
    """Deletion holds the run's lock, so no command can load the run meanwhile."""

    def __init__(
        self, store: Store, bus: Bus, history: History, run_cache: RunCache, clock: Clock
    ) -> None:
        self._store = store
        self._bus = bus
        self._history = history
        self._run_cache = run_cache
        self._clock = clock
        self._deleted = asyncio.Event()

    async def delete(self, run_id: str, request_id: str) -> None:
        # A caller that hangs up must not release the lock while the deletion is under way.
        await asyncio.shield(
            self._delete(run_id, idempotency_record(request_id, ("delete", run_id)))
        )

    async def expire_forever(self, retention_ms: float) -> NoReturn:
        while True:
            try:
                await self._expire(self._clock.now() - int(retention_ms * 1000))
            except StoreError as error:
                logger.error("cannot delete old runs", extra={"error": str(error)})
            await asyncio.sleep(min(max(retention_ms / 10_000, 0.1), _LONGEST_PAUSE_SECONDS))

    async def collect_forever(self, grace_ms: float) -> NoReturn:
        """The grace lets a fork or a cache hit that has just seen a blob commit its reference."""
        grace = int(grace_ms * 1000)
        while True:
            self._deleted.clear()
            try:
                expiry = await self._store.collect(self._clock.now() - grace)
            except StoreError as error:
                logger.error("cannot collect blobs", extra={"error": str(error)})
                # Commits have waited through the same failure, so they get their grace again.
                await asyncio.sleep(grace / 1e6)
                continue
            due = math.inf if expiry is None else (expiry + grace - self._clock.now()) / 1e6
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._deleted.wait(), min(due, _IDLE_COLLECTION_SECONDS))
            await asyncio.sleep(min(grace / 1e6, _GATHERING_SECONDS))

    async def _delete(self, run_id: str, idempotency: IdempotencyRecord) -> None:
        async with self._run_cache.lock(run_id):
            self._run_cache.check_available()
            if earlier := await self._store.find_request(idempotency.request_id):
                check_same(earlier, idempotency)
                return
            while (run := self._run_cache.runs.get(run_id)) and run.summary.status in RUN_ENDED:
                for node_id in run.machine.lingering_nodes:
                    run.send(AttemptStopped(node_id, 0))  # Its concurrency key goes with the run.
                await run.next_commit()
            record = await self._store.read_record(run_id)
            if record is None:
                raise unknown_run(run_id)
            if run or record.status not in RUN_ENDED:
                status = RUN_STATUS_NAMES[run.summary.status if run else record.status]
                raise WrongStateError(f"the run is {status}: cancel it, or let it end, first")
            check_same(await self._remove([run_id], idempotency, expired=False), idempotency)

    async def _expire(self, cutoff: int) -> None:
        after = ""
        while run_ids := await self._store.ended_runs(cutoff, after, DELETIONS_PER_COMMIT):
            async with contextlib.AsyncExitStack() as locks:
                absent = [
                    run_id
                    for run_id in run_ids
                    if not await locks.enter_async_context(self._run_cache.lock(run_id))
                ]
                # One may have been retried since it was listed.
                still = await self._store.ended_runs(cutoff, after, DELETIONS_PER_COMMIT)
                expired = [*set(absent).intersection(still)]
                await self._remove(expired, IdempotencyRecord("", b""), expired=True)
                logger.info("deleted old runs", extra={"count": len(expired)})
            after = run_ids[-1]

    async def _remove(
        self, run_ids: Sequence[str], idempotency: IdempotencyRecord, *, expired: bool
    ) -> IdempotencyRecord:
        try:
            return await self._store.delete_runs(run_ids, idempotency, expired=expired)
        finally:
            self._deleted.set()
            for run_id in run_ids:
                self._history.forget(run_id)
                self._bus.forget(run_id)
