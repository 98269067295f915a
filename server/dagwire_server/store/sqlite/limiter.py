"""Concurrency keys and rates on SQLite."""

from collections.abc import Sequence
from sqlite3 import Connection

from dagwire_server.store.limiter import (
    KEPT_MICROS,
    KeyState,
    LimitGrant,
    LimitRequest,
    acquire,
    holders_of,
    keys_of,
)

_READ_STATE = """
    SELECT (SELECT count(*) FROM holders WHERE key = ?1), coalesce(max(last_time), 0),
        coalesce(max(next_time), 0)
    FROM limit_keys WHERE key = ?1
"""
_SAVE_HOLDER = "INSERT OR REPLACE INTO holders (run_id, node_id, key) VALUES (?, ?, ?)"
_SAVE_TIMES = "INSERT OR REPLACE INTO limit_keys (key, last_time, next_time) VALUES (?, ?, ?)"


def admit(db: Connection, requests: Sequence[LimitRequest], now: int) -> list[LimitGrant]:
    with db:
        db.execute("BEGIN IMMEDIATE")
        states = {
            key: KeyState(*db.execute(_READ_STATE, (key,)).fetchone()) for key in keys_of(requests)
        }
        grants = acquire(requests, states, now)
        if any(grant.admitted for grant in grants):
            holders = holders_of(requests, grants)
            db.executemany(_SAVE_HOLDER, holders)
            times = [
                (key, state.last_time, state.next_time)
                for key, state in states.items()
                if state.next_time
            ]
            db.executemany(_SAVE_TIMES, times)
            db.execute("DELETE FROM limit_keys WHERE next_time < ?", (now - KEPT_MICROS,))
    return grants
