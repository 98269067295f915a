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
GIVEN = "given"
"""The `value_id` of a reference whose owner cannot have made the file, as a run's plan cannot."""
SET_EXPIRY = """
    INSERT INTO ns.blob_references (owner, blob_id, expiry) VALUES ($1, $2, $3)
    ON CONFLICT (owner, blob_id) DO UPDATE SET expiry = excluded.expiry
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


def insert_references(
    among: str, lock: str = "", *, owner: str = "owner", expiry: str = "NULL", where: str = "TRUE"
) -> str:
    """Adds the rows of a table `named` whose blobs are whole. The later of two expiries is kept.

    `among` tests for the ids in that table. The lock waits for a collector, or keeps it away.
    """
    return f"""
        INSERT INTO ns.blob_references (owner, blob_id, value_id, expiry)
        SELECT {owner}, blob_id, value_id, CAST({expiry} AS bigint) FROM named
        WHERE {where} AND (blob_id IN (
            SELECT blob_id FROM ns.blobs WHERE blob_id {among} AND size IS NOT NULL
            ORDER BY blob_id {lock})) IS TRUE
        ON CONFLICT (owner, blob_id) DO UPDATE SET expiry = excluded.expiry
        WHERE excluded.expiry > blob_references.expiry
    """


def add_references(
    sql: Dialect, owner: str, blob_ids: Collection[str], expiry: int | None = None
) -> Steps[None]:
    for some in itertools.batched(sorted(blob_ids), _IDS_PER_STATEMENT, strict=False):
        count = len(some)
        rows = ", ".join(f"(${count + 1}, ${number + 1}, '{GIVEN}')" for number in range(count))
        insert = insert_references(f"IN {parameters(some)}", sql.for_share, expiry=f"${count + 2}")
        query = f"WITH named (owner, blob_id, value_id) AS (VALUES {rows}) {insert}"
        yield from change(query, *some, owner, expiry)


def release_some(sql: Dialect, owners: Sequence[str]) -> Steps[bool]:
    """Says whether they may have more. The transaction must be `alone`, as the collector's is.

    What a run made loses the rest of its first day, while an upload that it was given keeps that.
    """
    query = f"""
        SELECT owner, blob_id, value_id FROM ns.blob_references
        WHERE owner IN {parameters(owners)} LIMIT {_IDS_PER_STATEMENT}
    """
    rows = yield from select(query, *owners)
    if made := [blob_id for _, blob_id, value_id in rows if value_id != GIVEN]:
        query = f"owner = '{NOBODY}' AND blob_id IN {parameters(made)}"
        yield from change(f"DELETE FROM ns.blob_references WHERE {query}", *made)
    yield from add_references(sql, NOBODY, {blob_id for _, blob_id, _ in rows}, now_micros())
    for owner, owned in itertools.groupby(rows, key=lambda row: row[0]):
        ids = [blob_id for _, blob_id, _ in owned]
        query = f"blob_id IN {parameters(ids)} AND owner = ${len(ids) + 1}"
        yield from change(f"DELETE FROM ns.blob_references WHERE {query}", *ids, owner)
    return len(rows) == _IDS_PER_STATEMENT


def release(sql: Dialect, owner: str) -> Steps[None]:
    while (yield from release_some(sql, [owner])):
        pass
