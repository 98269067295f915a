"""How every blob is written: its row first, then its bytes, and only then its size.

So a blob with a size is whole, and a crash leaves no bytes that the collector cannot find.
"""

import contextlib
from collections.abc import AsyncIterator, Collection

from dagwire_server.store.errors import StoreError
from dagwire_server.store.sql.blob_references import (
    NOBODY,
    SET_EXPIRY,
    UNNAMED_MICROS,
    now_micros,
)
from dagwire_server.store.sql.dialect import Dialect, Steps, change

_ADD_BLOB = "INSERT INTO ns.blobs (blob_id, location) VALUES ($1, $2) ON CONFLICT DO NOTHING"
_SET_SIZE = "UPDATE ns.blobs SET size = $2 WHERE blob_id = $1"
_RENEW = f"""
    UPDATE ns.blob_references SET expiry = $3
    WHERE owner = '{NOBODY}' AND blob_id = $1 AND expiry = $2
"""


def begin_blobs(blob_ids: Collection[str], location: str, deadline: int) -> Steps[None]:
    for blob_id in blob_ids:
        yield from change(_ADD_BLOB, blob_id, location)
        yield from change(SET_EXPIRY, NOBODY, blob_id, deadline)


def finish_blobs(sizes: dict[str, int], deadline: int) -> Steps[None]:
    for blob_id, size in sizes.items():
        yield from change(_SET_SIZE, blob_id, size)
        if not (yield from change(_RENEW, blob_id, deadline, now_micros() + UNNAMED_MICROS)):
            raise StoreError("the blob took more than a day to write, and has been collected")


@contextlib.asynccontextmanager
async def writing_blobs(
    sql: Dialect, blob_ids: Collection[str], location: str
) -> AsyncIterator[dict[str, int]]:
    """The block writes the bytes, and notes here the size of each blob that is durable."""
    deadline, sizes, unfinished = now_micros() + UNNAMED_MICROS, dict[str, int](), {*blob_ids}
    await sql.transact(begin_blobs(blob_ids, location, deadline))
    try:
        yield sizes
        await sql.transact(finish_blobs(sizes, deadline))
        unfinished -= sizes.keys()
    finally:
        if unfinished:
            # A cancelled write may still land, so the collector deletes the bytes later.
            with contextlib.suppress(StoreError):
                await sql.transact(begin_blobs(unfinished, location, now_micros()))
