"""Deletes the blobs that nothing names any more, and those that a crash left half written."""

import asyncio
import logging

from dagwire_server.store.blobs.backends import Backends
from dagwire_server.store.errors import StoreError
from dagwire_server.store.sql.blob_references import NOBODY, SET_EXPIRY, now_micros
from dagwire_server.store.sql.dialect import Dialect, Row, Steps, change, select
from dagwire_server.store.sql.pacing import BulkWriter
from dagwire_server.store.sql.rows import parameters

logger = logging.getLogger(__name__)

_BLOBS_PER_COMMIT = 64
_DELETIONS_AT_ONCE = 4
RETRY_MICROS = 3600 * 10**6
"""A deletion that failed, or that a crash cut off, is tried again after this long."""
_FIRST_EXPIRY = "SELECT min(expiry) FROM ns.blob_references WHERE expiry IS NOT NULL"
_EXPIRED = f"""
    SELECT blob_id FROM ns.blob_references WHERE expiry <= $1
    ORDER BY expiry LIMIT {_BLOBS_PER_COMMIT}
"""
_IS_UNNAMED = "NOT EXISTS (SELECT 1 FROM ns.blob_references WHERE blob_id = blobs.blob_id)"


class Collector:
    def __init__(self, sql: Dialect, bulk: BulkWriter, backends: Backends) -> None:
        self._sql = sql
        self._bulk = bulk
        self._backends = backends
        self._deletions = asyncio.Semaphore(_DELETIONS_AT_ONCE)

    async def first_expiry(self) -> int | None:
        expiry: int | None = (await self._sql.rows(_FIRST_EXPIRY))[0][0]
        return expiry

    async def collect_some(self, before: int) -> None:
        unnamed = await self._bulk.transact(self._mark(before), alone=True)
        outcomes = await asyncio.gather(*(self._delete(*blob) for blob in unnamed))
        if failures := [*filter(None, outcomes)]:
            extra = {"count": len(failures), "error": str(failures[0])}
            logger.error("cannot delete blobs", extra=extra)
        if gone := [id for (id, _), error in zip(unnamed, outcomes, strict=True) if not error]:
            await self._bulk.transact(_forget(gone), alone=True)

    def _mark(self, before: int) -> Steps[list[Row]]:
        """A blob without a size can be neither read nor named."""
        ids = [*{blob_id for (blob_id,) in (yield from select(_EXPIRED, before))}]
        among = f"blob_id IN {parameters(ids)}"
        # Once these locks are held, the next statements see every reference that was being added.
        lock = f"SELECT 1 FROM ns.blobs WHERE {among} ORDER BY blob_id {self._sql.for_update}"
        yield from select(lock, *ids)
        query = f"DELETE FROM ns.blob_references WHERE {among} AND expiry <= ${len(ids) + 1}"
        yield from change(query, *ids, before)
        query = f"SELECT blob_id, location FROM ns.blobs WHERE {among} AND {_IS_UNNAMED}"
        unnamed = yield from select(query, *ids)
        yield from change(f"UPDATE ns.blobs SET size = NULL WHERE {among} AND {_IS_UNNAMED}", *ids)
        for blob_id, _ in unnamed:
            retry = max(before, now_micros()) + RETRY_MICROS
            yield from change(SET_EXPIRY, NOBODY, blob_id, retry)
        return unnamed

    async def _delete(self, blob_id: str, location: str) -> StoreError | None:
        try:
            async with self._deletions:
                await self._backends.delete(blob_id, location)
        except StoreError as error:
            return error
        return None


def _forget(blob_ids: list[str]) -> Steps[None]:
    for table in ("blobs", "blob_references"):
        query = f"DELETE FROM ns.{table} WHERE blob_id IN {parameters(blob_ids)}"
        yield from change(query, *blob_ids)
