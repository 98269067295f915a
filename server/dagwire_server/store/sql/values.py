"""Reads runs' large values. Each is a row of large_values, or a blob."""

import asyncio
import io
import itertools
from collections.abc import AsyncGenerator, Collection

from dagwire_server.base.errors import NotFoundError
from dagwire_server.base.values import quote
from dagwire_server.store.blobs.backend import CHUNK_BYTES
from dagwire_server.store.blobs.backends import Backends
from dagwire_server.store.blobs.store import BlobStore
from dagwire_server.store.sql.blob_references import GIVEN
from dagwire_server.store.sql.dialect import Dialect

# A deleted run's rows stay for a moment after its own has gone.
_HAS_RUN = "EXISTS (SELECT 1 FROM ns.runs WHERE run_id = $1)"
_ROW = f"FROM ns.large_values WHERE run_id = $1 AND value_id = $2 AND {_HAS_RUN}"
_BLOB = f"""
    SELECT size, blobs.blob_id, location FROM ns.blob_references CROSS JOIN ns.blobs
    WHERE owner = $1 AND value_id = $2 AND value_id != '' AND {_HAS_RUN}
        AND blobs.blob_id = blob_references.blob_id
"""
_FIND = f"SELECT length(body), '', '' {_ROW} UNION ALL {_BLOB} LIMIT 1"
_RANGE = f"SELECT substr(body, $3, $4) {_ROW}"
_REFERENCES = "SELECT blob_id, value_id FROM ns.blob_references WHERE owner = $1"
_READS_AT_ONCE = 4


class SqlValues:
    def __init__(self, sql: Dialect, backends: Backends) -> None:
        self._sql = sql
        self._backends = backends

    async def read(self, run_id: str, value_id: str) -> bytes | None:
        for (body,) in await self._sql.rows(f"SELECT body {_ROW}", run_id, value_id):
            return bytes(body)
        for size, blob_id, location in await self._sql.rows(_BLOB, run_id, value_id):
            # Unlike a join of the chunks, this holds the value only once.
            whole = io.BytesIO()
            async for chunk in self._backends.read(blob_id, location, 0, size):
                whole.write(chunk)
            return whole.getvalue()
        return None

    async def read_many(self, run_id: str, value_ids: Collection[str]) -> dict[str, bytes]:
        found: dict[str, bytes | None] = {}
        for some in itertools.batched(value_ids, _READS_AT_ONCE, strict=False):
            bodies = await asyncio.gather(*(self.read(run_id, each) for each in some))
            found |= zip(some, bodies, strict=True)
        return {value_id: body for value_id, body in found.items() if body is not None}

    async def share(
        self, run_id: str, value_ids: Collection[str], blobs: BlobStore
    ) -> dict[str, str]:
        """A value that is a row is copied into a blob, which any number of runs can then name."""
        wanted, shared = set(value_ids), {}
        as_blobs = {value_id for _, value_id in await self._sql.rows(_REFERENCES, run_id)}
        for value_id in wanted - as_blobs:
            shared[(await blobs.write(self.stream(run_id, value_id, 0, None))).id] = value_id
        # These are read last, and before the run is seen to exist, so that the grace starts now.
        references = await self._sql.rows(_REFERENCES, run_id)
        if not await self._sql.rows("SELECT 1 FROM ns.runs WHERE run_id = $1", run_id):
            raise NotFoundError(f"there is no run {quote(run_id)}")
        named = {"", GIVEN, *wanted}
        return shared | {blob_id: value_id for blob_id, value_id in references if value_id in named}

    async def stream(
        self, run_id: str, value_id: str, start: int, end: int | None
    ) -> AsyncGenerator[bytes]:
        missing = NotFoundError(f"run {quote(run_id)} has no value {quote(value_id)}")
        if not (rows := await self._sql.rows(_FIND, run_id, value_id)):
            raise missing
        ((size, blob_id, location),) = rows
        end = size if end is None else min(end, size)
        if blob_id:
            async for chunk in self._backends.read(blob_id, location, start, end):
                yield chunk
            return
        for offset in range(start, end, CHUNK_BYTES):
            bounds = offset + 1, min(CHUNK_BYTES, end - offset)
            if not (rows := await self._sql.rows(_RANGE, run_id, value_id, *bounds)):
                raise missing
            yield rows[0][0]
