"""Applies each request's command to its run, once, and answers after the commit."""

from dagwire_server.base.errors import RefusedError
from dagwire_server.core.commands import Extend, Request, Retry
from dagwire_server.core.transitions import RUN_ENDED, RunStatus
from dagwire_server.runtime.runs.idempotency import RequestLocks, check_same
from dagwire_server.runtime.runs.run_cache import RunCache
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.log import Store


class CommandRouter:
    def __init__(self, store: Store, run_cache: RunCache) -> None:
        self._store = store
        self._run_cache = run_cache
        self._request_locks = RequestLocks()

    async def send(self, command: Request, idempotency: IdempotencyRecord) -> RunStatus:
        """The run is the idempotency record's subject."""
        self._run_cache.check_available(while_draining=True)
        release = await self._request_locks.take(idempotency.request_id)
        refusal = None
        try:
            async with self._run_cache.pin(idempotency.subject) as (run, is_fresh):
                # The run is loaded first, so that no other server can still add the record.
                if earlier := await self._store.find_request(idempotency.request_id):
                    check_same(earlier, idempotency)
                if run.machine.is_partial and isinstance(command, (Extend, Retry)):
                    await run.complete_plan()
                try:
                    if not earlier and is_fresh and isinstance(command, Retry):
                        # A retry walks the whole graph in one step, which would block the loop.
                        await self._run_cache.apply_in_thread(run, command)
                    elif not earlier:
                        await self._run_cache.loader.apply(run, command)
                except RefusedError as error:
                    refusal = error
            committed = run.next_commit(
                idempotency if idempotency.request_id and not refusal else None
            )
        except BaseException:
            release()
            raise
        run.on_commit(lambda result: release() if result.is_final else None)
        await committed  # Even a refusal waits for what it was based on.
        if refusal:
            raise refusal
        if run.machine.is_ending and not (run.retired or run.summary.status in RUN_ENDED):
            await run.when(lambda state: state.status in RUN_ENDED or None)
        return run.summary.status
