"""A namespace's blobs: their rows are in the database, and their bytes in a backend."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Sequence

import msgspec

from dagwire_server.base.errors import NotFoundError
from dagwire_server.base.values import quote
from dagwire_server.store.blobs.ids import BLOB_ID, ids_in_json, new_blob_id
from dagwire_server.store.blobs.store import StoredBlob
from dagwire_server.store.errors import StoreError
from dagwire_server.store.log import Append
from dagwire_server.store.sql.blob_chunks import DatabaseBackend
from dagwire_server.store.sql.blob_references import WRITER, now_micros
from dagwire_server.store.sql.dialect import Dialect, Steps, change
from dagwire_server.store.sql.pacing import BulkWriter

UNNAMED_MICROS = 24 * 3600 * 10**6
_ADD_BLOB = "INSERT INTO ns.blobs (blob_id, location, size) VALUES ($1, $2, $3)"
_ADD_REFERENCE = "INSERT INTO ns.blob_references (owner, blob_id, expiry) VALUES ($1, $2, $3)"
_SET_EXPIRY = "UPDATE ns.blob_references SET expiry = $3 WHERE owner = $1 AND blob_id = $2"
_SET_SIZE = "UPDATE ns.blobs SET size = $2 WHERE blob_id = $1"
_FIND = """
    SELECT location, size FROM ns.blobs WHERE blob_id = $1 AND size IS NOT NULL AND EXISTS (
        SELECT 1 FROM ns.blob_references WHERE blob_id = $1 AND (expiry IS NULL OR expiry > $2))
"""


class SqlBlobStore:
    def __init__(self, sql: Dialect, bulk: BulkWriter) -> None:
        self._sql = sql
        self._backend = DatabaseBackend(sql, bulk)

    async def write(self, chunks: AsyncIterable[bytes]) -> StoredBlob:
        blob_id, size = new_blob_id(), 0

        async def counted() -> AsyncGenerator[bytes]:
            nonlocal size
            async for chunk in chunks:
                size += len(chunk)
                yield chunk

        def begin() -> Steps[None]:
            yield from change(_ADD_BLOB, blob_id, "", None)
            yield from change(_ADD_REFERENCE, WRITER, blob_id, now_micros() + UNNAMED_MICROS)

        def finish() -> Steps[None]:
            yield from change(_SET_SIZE, blob_id, size)
            yield from change(_SET_EXPIRY, WRITER, blob_id, now_micros() + UNNAMED_MICROS)

        await self._sql.transact(begin())
        try:
            await self._backend.write(blob_id, counted())
            await self._sql.transact(finish())
        except BaseException:
            with contextlib.suppress(StoreError):
                await self._sql.transact(change(_SET_EXPIRY, WRITER, blob_id, 0))
            raise
        return StoredBlob(blob_id, size)

    async def size(self, blob_id: str) -> int | None:
        found = await self._find(blob_id)
        return found[1] if found else None

    async def read(self, blob_id: str, offset: int = 0) -> AsyncGenerator[bytes]:
        if not (found := await self._find(blob_id)):
            raise NotFoundError(f"there is no blob {quote(blob_id)}")
        if offset < found[1]:
            async for chunk in self._backend.read(blob_id, offset, found[1]):
                yield chunk

    async def prepare(self, appends: Sequence[Append]) -> Sequence[Append]:
        """Gives the appends with their `blobs` filled in."""
        return [_with_references(append) for append in appends]

    async def _find(self, blob_id: str) -> tuple[str, int] | None:
        if not BLOB_ID.fullmatch(blob_id):
            return None
        return next(iter(await self._sql.rows(_FIND, blob_id, now_micros())), None)


def _with_references(append: Append) -> Append:
    texts = [append.plan or b"", *append.values.values()]
    texts += [entry.events for entry in append.entries]
    if blob_ids := ids_in_json(texts):
        return msgspec.structs.replace(append, blobs=dict.fromkeys(blob_ids, ""))
    return append
