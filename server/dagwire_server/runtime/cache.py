"""`cache`: answers from an earlier result where it can, and keeps new ones."""

import asyncio
import contextlib
from collections.abc import Callable

from dagwire_server.core.commands import AttemptEnded, Launch, Report
from dagwire_server.masking import Secrets
from dagwire_server.runtime import clock
from dagwire_server.runtime.executor import Execution, Executor
from dagwire_server.runtime.receipts import fingerprint
from dagwire_server.runtime.replica import Replica
from dagwire_server.store.interface import StoreError
from dagwire_server.store.library import Library
from dagwire_server.values import decode, encode


class Cache:
    def __init__(self, library: Library, secrets: Secrets, replica: Replica) -> None:
        self.replica = replica
        self.library = library
        self.secrets = secrets

    def launch(
        self, inner: Executor, run_id: str, launch: Launch, report: Callable[[Report], None]
    ) -> Execution:
        return _CachedExecution(self, inner, run_id, launch, report)


class _CachedExecution:
    """A store that fails costs only the saving."""

    def __init__(
        self,
        cache: Cache,
        inner: Executor,
        run_id: str,
        launch: Launch,
        report: Callable[[Report], None],
    ) -> None:
        self._cache = cache
        self._launch = launch
        self._report = report
        self._execution: Execution | None = None
        self._task = asyncio.create_task(self._run(inner, run_id))

    def abort(self) -> None:
        self._task.cancel()
        if self._execution:
            self._execution.abort()

    async def _run(self, inner: Executor, run_id: str) -> None:
        caching = self._launch.caching
        assert caching
        launch, library, mask = self._launch, self._cache.library, self._cache.secrets.mask_json
        key, ttl = (
            fingerprint((launch.type, caching.variant, decode(launch.params_json))),
            int(caching.ttl_ms * 1000),
        )
        with contextlib.suppress(StoreError):
            now = clock.now()
            if not caching.refresh and (found := await library.read_cached(key, now - ttl, now)):
                metadata = encode(decode(found[1] or b"{}") | {"cached": True})
                self._report(AttemptEnded(launch.node_id, launch.attempt, found[0], metadata))
                return

        if not await self._cache.replica.confirm_lease():
            return  # Its run is about to be given up.
        ending: asyncio.Future[AttemptEnded] = asyncio.get_running_loop().create_future()

        def intercept(report: Report) -> None:
            if isinstance(report, AttemptEnded):
                ending.set_result(report)
            else:
                self._report(report)

        self._execution = inner.launch(run_id, launch, intercept)
        ended = await ending
        if not ended.failure:
            result = mask(ended.output_json), mask(ended.metadata_json)
            with contextlib.suppress(StoreError):
                await library.write_cached(key, *result, clock.now(), clock.now() + ttl)
        self._report(ended)
