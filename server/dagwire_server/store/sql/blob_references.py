"""What keeps a blob: a reference for each thing that names it.

The owner of a reference is a run's id, or one of those below. A blob can be read while it has a
reference that has not expired, and is collected some time after its last one has. So whoever has
just seen a blob, as a fork or a cache hit has, can still name it.
"""

import itertools
import time
from collections.abc import Collection, Sequence

from dagwire_server.store.sql.dialect import Dialect, Steps, change, select
from dagwire_server.store.sql.rows import parameters

NOBODY = ""
"""Owns the reference that expires a day after a blob is written, or when an owner lets it go."""
UNNAMED_MICROS = 24 * 3600 * 10**6
ADD_REFERENCE = """
    INSERT INTO ns.blob_references (owner, blob_id, expiry) VALUES ($1, $2, $3)
    ON CONFLICT (owner, blob_id) DO UPDATE SET expiry = excluded.expiry
"""
_ADD_BLOB = """
    INSERT INTO ns.blobs (blob_id, location, size) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING
"""
_IDS_PER_STATEMENT = 500


def template_owner(name: str, version: int) -> str:
    return f"template {version} {name}"


def schedule_owner(name: str) -> str:
    return f"schedule {name}"


def cache_owner(key: bytes) -> str:
    return f"cache {key.hex()}"


def now_micros() -> int:
    return time.time_ns() // 1000


def add_blob(blob_id: str, location: str, size: int | None, expiry: int) -> Steps[None]:
    yield from change(_ADD_BLOB, blob_id, location, size)
    yield from change(ADD_REFERENCE, NOBODY, blob_id, expiry)


def add_references(
    sql: Dialect, owner: str, blob_ids: Collection[str], expiry: int | None = None
) -> Steps[None]:
    """The lock waits for a collector, or keeps it away."""
    for some in itertools.batched(sorted(blob_ids), _IDS_PER_STATEMENT, strict=False):
        query = f"""
            INSERT INTO ns.blob_references (owner, blob_id, expiry)
            SELECT CAST(${len(some) + 1} AS text), blob_id, CAST(${len(some) + 2} AS bigint)
            FROM ns.blobs WHERE blob_id IN {parameters(some)} AND size IS NOT NULL
            ORDER BY blob_id {sql.for_update}
            ON CONFLICT (owner, blob_id) DO UPDATE SET expiry = excluded.expiry
        """
        yield from change(query, *some, owner, expiry)


def release_some(sql: Dialect, owners: Sequence[str]) -> Steps[bool]:
    """Says whether they may have more. The transaction must be `alone`, as the collector's is."""
    query = f"""
        SELECT owner, blob_id FROM ns.blob_references
        WHERE owner IN {parameters(owners)} LIMIT {_IDS_PER_STATEMENT}
    """
    rows = yield from select(query, *owners)
    yield from add_references(sql, NOBODY, {blob_id for _, blob_id in rows}, now_micros())
    for owner, owned in itertools.groupby(rows, key=lambda row: row[0]):
        ids = [blob_id for _, blob_id in owned]
        query = f"blob_id IN {parameters(ids)} AND owner = ${len(ids) + 1}"
        yield from change(f"DELETE FROM ns.blob_references WHERE {query}", *ids, owner)
    return len(rows) == _IDS_PER_STATEMENT


def release(sql: Dialect, owner: str) -> Steps[None]:
    while (yield from release_some(sql, [owner])):
        pass
