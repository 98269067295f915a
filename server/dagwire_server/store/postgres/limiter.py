"""Concurrency keys and rates across replicas."""

from collections.abc import Sequence

from dagwire_server.store.limiter import (
    KEPT_MICROS,
    KeyState,
    LimitGrant,
    LimitRequest,
    acquire,
    holders_of,
    keys_of,
)
from dagwire_server.store.sql.dialect import Steps, select

_DROPPED_AT_ONCE = 16

_LOCK = """
    INSERT INTO ns.limit_keys (key) SELECT unnest($1::bytea[])
    ON CONFLICT (key) DO UPDATE SET waiter = limit_keys.waiter
    RETURNING key, last_time, next_time, waiter, waiter_priority, waiter_until
"""
# A statement of its own, so that it sees the holders of whoever had the locks before.
_READ = """
    SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
        ARRAY(SELECT (SELECT count(*) FROM ns.holders WHERE key = wanted)
              FROM unnest($1::bytea[]) AS wanted),
        ARRAY(SELECT run_id FROM ns.runs WHERE run_id = ANY($2) AND owner = $3
                  AND EXISTS (SELECT FROM ns.leases WHERE replica = $3 FOR KEY SHARE)
              ORDER BY run_id FOR SHARE)
"""
_SAVE = f"""
    WITH saved AS (
        INSERT INTO ns.limit_keys (key, last_time, next_time, waiter, waiter_priority, waiter_until)
        SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::bigint[], $4::bigint[], $5::bigint[],
            $6::bigint[])
        ON CONFLICT (key) DO UPDATE SET last_time = excluded.last_time,
            next_time = excluded.next_time, waiter = excluded.waiter,
            waiter_priority = excluded.waiter_priority, waiter_until = excluded.waiter_until
    ),
    dropped AS (
        DELETE FROM ns.limit_keys WHERE key = ANY(ARRAY(
            SELECT key FROM ns.limit_keys
            WHERE greatest(next_time, waiter_until) < $7 AND key != ALL($1)
            LIMIT {_DROPPED_AT_ONCE} FOR UPDATE SKIP LOCKED))
    )
    INSERT INTO ns.holders (run_id, node_id, key)
    SELECT * FROM unnest($8::text[], $9::text[], $10::bytea[])
    ON CONFLICT (run_id, hashtextextended(node_id, 0)) DO UPDATE SET key = excluded.key
"""


def admit(requests: Sequence[LimitRequest], replica: int) -> Steps[list[LimitGrant]]:
    locked = yield from select(_LOCK, keys_of(requests))
    keys, run_ids = [row[0] for row in locked], [request.run_id for request in requests]
    ((now, counts, owned),) = yield from select(_READ, keys, run_ids, replica)
    states = {
        key: KeyState(count, *rest) for (key, *rest), count in zip(locked, counts, strict=True)
    }
    owned = set(owned)
    allowed = [request for request in requests if request.run_id in owned]
    grants = acquire(allowed, states, now, replica)
    columns = [
        [getattr(state, field) for state in states.values()]
        for field in ("last_time", "next_time", "waiter", "waiter_priority", "waiter_until")
    ]
    holders = [*zip(*holders_of(allowed, grants), strict=True)] or [(), (), ()]
    yield from select(_SAVE, keys, *columns, now - KEPT_MICROS, *holders)
    in_order = iter(grants)
    return [next(in_order) if request.run_id in owned else LimitGrant(0) for request in requests]
