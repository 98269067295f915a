"""A namespace's blobs: their rows are in the database, and their bytes in a backend."""

import contextlib
from collections.abc import AsyncGenerator, AsyncIterable, Sequence

import msgspec

from dagwire_server.base.errors import NotFoundError
from dagwire_server.base.values import quote
from dagwire_server.store.blobs.backend import CHUNK_BYTES, in_pieces
from dagwire_server.store.blobs.backends import Backends
from dagwire_server.store.blobs.ids import BLOB_ID, BLOB_KEY, ids_in_json, ids_in_plan, new_blob_id
from dagwire_server.store.blobs.locations import IN_DATABASE
from dagwire_server.store.blobs.store import StoredBlob
from dagwire_server.store.log import Append
from dagwire_server.store.sql.blob_chunks import ADD_CHUNK
from dagwire_server.store.sql.blob_references import GIVEN, UNNAMED_MICROS, now_micros
from dagwire_server.store.sql.blob_rows import begin_blobs, finish_blobs, writing_blobs
from dagwire_server.store.sql.dialect import Dialect, Steps, change
from dagwire_server.store.sql.pacing import BulkWriter
from dagwire_server.store.sql.value_writer import ValueWriter

_FIND = """
    SELECT location, size FROM ns.blobs WHERE blob_id = $1 AND size IS NOT NULL AND EXISTS (
        SELECT 1 FROM ns.blob_references WHERE blob_id = $1 AND (expiry IS NULL OR expiry > $2))
"""


class SqlBlobStore:
    def __init__(self, sql: Dialect, bulk: BulkWriter, backends: Backends) -> None:
        self._sql = sql
        self._bulk = bulk
        self._backends = backends
        self._values = ValueWriter(sql, backends)

    async def write(self, chunks: AsyncIterable[bytes]) -> StoredBlob:
        async with contextlib.aclosing(in_pieces(chunks, CHUNK_BYTES)) as pieces:
            first = await anext(pieces, b"")
            if len(first) < CHUNK_BYTES and not self._backends.location:
                return await self._write_in_one_commit(first)
            return await self._write_in_steps(first, pieces)

    async def _write_in_one_commit(self, body: bytes) -> StoredBlob:
        blob_id, deadline = new_blob_id(), now_micros() + UNNAMED_MICROS

        def add() -> Steps[None]:
            yield from begin_blobs([blob_id], IN_DATABASE, deadline)
            yield from change(ADD_CHUNK, blob_id, 0, body)
            yield from finish_blobs({blob_id: len(body)}, deadline)

        await self._bulk.transact(add())
        return StoredBlob(blob_id, len(body))

    async def _write_in_steps(self, first: bytes, rest: AsyncIterable[bytes]) -> StoredBlob:
        blob_id, location, size = new_blob_id(), self._backends.location, len(first)

        async def counted() -> AsyncGenerator[bytes]:
            nonlocal size
            yield first
            async for chunk in rest:
                size += len(chunk)
                yield chunk

        async with writing_blobs(self._sql, [blob_id], location) as sizes:
            await self._backends.at(location).write(blob_id, counted())
            sizes[blob_id] = size
        return StoredBlob(blob_id, size)

    async def size(self, blob_id: str) -> int | None:
        found = await self._find(blob_id)
        return found[1] if found else None

    async def read(self, blob_id: str, offset: int = 0) -> AsyncGenerator[bytes]:
        if not (found := await self._find(blob_id)):
            raise NotFoundError(f"there is no blob {quote(blob_id)}")
        location, size = found
        async for chunk in self._backends.read(blob_id, location, offset, size):
            yield chunk

    async def prepare(self, appends: Sequence[Append]) -> Sequence[Append]:
        """Gives the appends with `blobs` filled in, and without the values that are now blobs."""
        prepared = [*map(_with_references, appends)]
        for append in prepared:
            if append.values:
                return await self._values.write(prepared)
        return prepared

    async def _find(self, blob_id: str) -> tuple[str, int] | None:
        if not BLOB_ID.fullmatch(blob_id):
            return None
        return next(iter(await self._sql.rows(_FIND, blob_id, now_micros())), None)


def _with_references(append: Append) -> Append:
    texts = [entry.events for entry in append.entries if BLOB_KEY in entry.events]
    in_plan = ids_in_plan(append.plan) if append.plan else ()
    if not (texts or in_plan or append.values):
        return append
    named = dict.fromkeys(ids_in_json((*texts, *append.values.values())), "")
    given = dict.fromkeys(in_plan, GIVEN)
    known = {blob_id: value_id for blob_id, value_id in append.blobs.items() if value_id}
    return msgspec.structs.replace(append, blobs={**append.blobs, **named, **given, **known})
