"""Writes runs' large values as blobs, before the commit that names them."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Sequence
from typing import NamedTuple

import msgspec

from dagwire_server.base.limits import KIB, MIB
from dagwire_server.store.blobs.backend import CHUNK_BYTES
from dagwire_server.store.blobs.backends import Backends
from dagwire_server.store.blobs.ids import new_blob_id
from dagwire_server.store.errors import StoreError
from dagwire_server.store.log import Append
from dagwire_server.store.sql.blob_chunks import DatabaseBackend
from dagwire_server.store.sql.blob_rows import writing_blobs
from dagwire_server.store.sql.dialect import Dialect
from dagwire_server.store.sql.pacing import BulkWriter

logger = logging.getLogger(__name__)

ROW_BYTES = 4 * MIB
"""In the database a value up to this size is one row of its append, which saves two commits."""
SMALL_BYTES = 32 * KIB
"""A value up to this size is a row even with `--blobs`, since it is not worth a request."""
_WRITERS = 8
_STALL_SECONDS = 5
"""How long the commits wait while no byte is taken."""
_PAUSE_SECONDS = 30
"""How long after a failure the values go straight into rows."""


class _Value(NamedTuple):
    append_number: int
    value_id: str
    blob_id: str
    body: bytes


class ValueWriter:
    """A value that cannot be written stays in its append, so runs go on while S3 is down."""

    def __init__(self, sql: Dialect, backends: Backends) -> None:
        self._sql = sql
        self._backends = backends
        # It has its own writer, since values would otherwise wait behind every upload.
        self._database = DatabaseBackend(sql, BulkWriter(sql))
        self._paused_until = 0.0

    async def write(self, appends: Sequence[Append]) -> Sequence[Append]:
        location = self._backends.location
        values = [
            _Value(number, value_id, new_blob_id(), body)
            for number, append in enumerate(appends)
            for value_id, body in append.values.items()
            if len(body) > (SMALL_BYTES if location else ROW_BYTES)
        ]
        if not values or asyncio.get_running_loop().time() < self._paused_until:
            return appends
        async with writing_blobs(self._sql, [each.blob_id for each in values], location) as sizes:
            written = await self._write_bytes(values, location)
            sizes |= {each.blob_id: len(each.body) for each in written}
        kept = [dict(append.values) for append in appends]
        blobs = [dict(append.blobs) for append in appends]
        for number, value_id, blob_id, _ in written:
            del kept[number][value_id]
            blobs[number][blob_id] = value_id
        return [
            msgspec.structs.replace(append, values=its_values, blobs=its_blobs)
            for append, its_values, its_blobs in zip(appends, kept, blobs, strict=True)
        ]

    async def _write_bytes(self, values: list[_Value], location: str) -> list[_Value]:
        """Gives those that are durable."""
        waiting, written, clock = iter(values), [], asyncio.get_running_loop().time

        async def chunks_of(body: bytes) -> AsyncGenerator[bytes]:
            for start in range(0, len(body), CHUNK_BYTES):
                if not stall.expired():
                    stall.reschedule(clock() + _STALL_SECONDS)
                yield body[start : start + CHUNK_BYTES]

        async def write_each() -> None:
            backend = self._backends.at(location) if location else self._database
            for value in waiting:
                await backend.write(value.blob_id, chunks_of(value.body))
                written.append(value)

        try:
            async with asyncio.timeout(_STALL_SECONDS) as stall, asyncio.TaskGroup() as writers:
                for _ in values[: _WRITERS if location else 1]:
                    writers.create_task(write_each())
        except* (StoreError, TimeoutError) as errors:
            self._paused_until = clock() + _PAUSE_SECONDS
            cause = str(errors.exceptions[0]) or "the storage did not answer in time"
            logger.warning("large values stay in the database for now", extra={"error": cause})
        return written
