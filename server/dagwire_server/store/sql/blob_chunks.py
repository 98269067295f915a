"""Keeps blobs' bytes in the database, with a row for each chunk."""

import itertools
from collections.abc import AsyncGenerator, AsyncIterable

from dagwire_server.store.blobs.backend import CHUNK_BYTES, MissingBytesError, in_pieces
from dagwire_server.store.sql.dialect import Dialect, Steps, change
from dagwire_server.store.sql.pacing import BulkWriter

ADD_CHUNK = "INSERT INTO ns.blob_chunks (blob_id, number, body) VALUES ($1, $2, $3)"
_READ = "SELECT body FROM ns.blob_chunks WHERE blob_id = $1 AND number = $2"
_CHUNKS_PER_DELETION = 2
_DELETE_SOME = f"""
    DELETE FROM ns.blob_chunks WHERE blob_id = $1 AND number < {_CHUNKS_PER_DELETION} + (
        SELECT min(number) FROM ns.blob_chunks WHERE blob_id = $1)
"""


class DatabaseBackend:
    def __init__(self, sql: Dialect, bulk: BulkWriter) -> None:
        self._sql = sql
        self._bulk = bulk

    async def write(self, blob_id: str, chunks: AsyncIterable[bytes]) -> None:
        numbers = itertools.count()
        async for chunk in in_pieces(chunks, CHUNK_BYTES):
            await self._bulk.transact(change(ADD_CHUNK, blob_id, next(numbers), chunk))

    async def read(self, blob_id: str, start: int, end: int) -> AsyncGenerator[bytes]:
        for first in range(start - start % CHUNK_BYTES, end, CHUNK_BYTES):
            if not (rows := await self._sql.rows(_READ, blob_id, first // CHUNK_BYTES)):
                raise MissingBytesError(blob_id, "the database")
            yield rows[0][0][max(start - first, 0) : end - first]

    async def delete(self, blob_id: str) -> None:
        def delete_some() -> Steps[bool]:
            return (yield from change(_DELETE_SOME, blob_id)) == _CHUNKS_PER_DELETION

        await self._bulk.repeat_slowly(delete_some)
