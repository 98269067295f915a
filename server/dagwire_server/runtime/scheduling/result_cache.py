"""`cache`: finds earlier results, and keeps new ones. A store that fails costs only the saving."""

import asyncio
import contextlib
from collections.abc import Callable

from dagwire.execution.executor import Execution
from dagwire.execution.reports import AttemptEnded, AttemptStopped, Report
from dagwire_server.base.masking import SecretChangedError
from dagwire_server.base.values import decode, encode
from dagwire_server.core.commands import CacheQuery, Launch
from dagwire_server.core.records import Result
from dagwire_server.runtime.clock import Clock
from dagwire_server.runtime.peers import Peers
from dagwire_server.runtime.runs.idempotency import fingerprint
from dagwire_server.runtime.scheduling.pools import Executor
from dagwire_server.store.blobs.ids import ids_in_json
from dagwire_server.store.errors import StoreError
from dagwire_server.store.metadata import MetadataStore

# No JSON text is empty, or starts with NUL.
_READS_INPUTS = b""
"""Stands in for the output of a handler whose results are kept by its inputs too."""
_SEALED = b"\0"


class ResultCache:
    def __init__(self, metadata_store: MetadataStore, peers: Peers, clock: Clock) -> None:
        self.peers = peers
        self._clock = clock
        self._metadata_store = metadata_store

    def launch(
        self, inner: Executor, run_id: str, launch: Launch, report: Callable[[Report], None]
    ) -> Execution:
        return _CachedExecution(self, inner, run_id, launch, report)

    async def find(self, query: CacheQuery) -> Result | None:
        now, key = self._clock.now(), _key(query, query.code_version)
        since = now - int(query.ttl_ms * 1000)
        with contextlib.suppress(StoreError, SecretChangedError):
            found = await self._metadata_store.read_cached(key, since, now)
            if found and found[0] == _READS_INPUTS:
                found = await self._metadata_store.read_cached(_with_inputs(key, query), since, now)
            if found:
                output, metadata = found
                if output.startswith(_SEALED):
                    output, metadata = query.secrets.unseal(output[1:], "the cached result")
                return Result(output, metadata=encode(decode(metadata or b"{}") | {"cached": True}))
        return None

    async def keep(self, query: CacheQuery, ended: AttemptEnded) -> None:
        key, now = _key(query, ended.code_version or query.code_version), self._clock.now()
        result, times = (
            (ended.output_json, ended.metadata_json),
            (now, now + int(query.ttl_ms * 1000)),
        )
        blob_ids = ids_in_json(result)
        if sealed := query.secrets.seal(result):
            result = _SEALED + sealed, b""
        with contextlib.suppress(StoreError):
            if query.inputs and not ended.inputs_unread:
                await self._metadata_store.write_cached(key, _READS_INPUTS, b"", *times)
                key = _with_inputs(key, query)
            await self._metadata_store.write_cached(key, *result, *times, blob_ids)


def _key(query: CacheQuery, code_version: str) -> bytes:
    return fingerprint((query.type, code_version, query.variant, decode(query.params_json)))


def _with_inputs(key: bytes, query: CacheQuery) -> bytes:
    # Whether an input was itself found in the cache makes no difference.
    inputs = {
        node_id: (
            output if isinstance(output, bytes) else output.encode(),
            decode(metadata or "{}") | {"cached": True},
        )
        for node_id, (output, metadata) in (query.inputs or dict)().items()
    }
    return fingerprint((key, inputs))


class _CachedExecution:
    """It checks the cache again, since an equal node may have ended while this one waited."""

    def __init__(
        self,
        cache: ResultCache,
        inner: Executor,
        run_id: str,
        launch: Launch,
        report: Callable[[Report], None],
    ) -> None:
        self._cache = cache
        self._launch = launch
        self._report = report
        self._execution: Execution | None = None
        """Set while the handler is the one to report."""
        self._task = asyncio.create_task(self._run(inner, run_id))

    def abort(self) -> None:
        self._task.cancel()
        if self._execution:
            self._execution.abort()
        else:
            stopped = AttemptStopped(self._launch.node_id, self._launch.attempt)
            asyncio.get_running_loop().call_soon(self._report, stopped)

    def detach(self) -> None:
        self._task.cancel()
        if self._execution:
            self._execution.detach()

    async def _run(self, inner: Executor, run_id: str) -> None:
        launch, query = self._launch, self._launch.caching
        assert query
        if not query.refresh and (found := await self._cache.find(query)):
            assert isinstance(found.output, bytes)
            self._report(AttemptEnded(launch.node_id, launch.attempt, found.output, found.metadata))
            return
        if not await self._cache.peers.confirm_lease():
            return  # Its run is about to be given up.
        success: asyncio.Future[AttemptEnded | None] = asyncio.get_running_loop().create_future()

        def intercept(report: Report) -> None:
            if isinstance(report, AttemptEnded) and not report.failure:
                self._execution = None
                success.set_result(report)
                return
            if isinstance(report, AttemptEnded):
                success.set_result(None)
            self._report(report)

        self._execution = inner.launch(run_id, launch, intercept)
        if ended := await success:
            await self._cache.keep(query, ended)
            self._report(ended)
