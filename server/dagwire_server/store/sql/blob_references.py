"""What keeps a blob: a reference for each thing that names it.

The owner of a reference is a run's id, or one of those below. A blob can be read while it has a
reference that has not expired, and is collected some time after its last one has. So whoever has
just seen a blob, as a fork or a cache hit has, can still name it.
"""

import itertools
import time
from collections.abc import Collection, Sequence

from dagwire_server.store.sql.dialect import Dialect, Steps, change
from dagwire_server.store.sql.rows import parameters

WRITER = ""
"""Keeps a new blob until something else has named it and let it go, or for a day."""
_IDS_PER_STATEMENT = 500


def template_owner(name: str, version: int) -> str:
    return f"template {version} {name}"


def schedule_owner(name: str) -> str:
    return f"schedule {name}"


def cache_owner(key: bytes) -> str:
    return f"cache {key.hex()}"


def now_micros() -> int:
    return time.time_ns() // 1000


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


def release(owners: Sequence[str]) -> Steps[None]:
    """For a transaction that is `alone`, as the collector's is."""
    for some in itertools.batched(owners, _IDS_PER_STATEMENT, strict=False):
        owned = f"owner IN {parameters(some)}"
        expire = f"UPDATE ns.blob_references SET expiry = ${len(some) + 1} WHERE {owned}"
        if (yield from change(f"{expire} AND expiry IS NULL", *some, now_micros())):
            query = f"""
                DELETE FROM ns.blob_references WHERE owner = '{WRITER}'
                AND blob_id IN (SELECT blob_id FROM ns.blob_references WHERE {owned})
            """
            yield from change(query, *some)
