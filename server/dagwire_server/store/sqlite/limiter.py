"""Concurrency keys and rates on SQLite."""

from collections.abc import Sequence
from sqlite3 import Connection

from dagwire_server.store.limiter import (
    KEPT_MICROS,
    KeyState,
    LimitGrant,
    LimitRequest,
    holders_of,
    judge,
    keys_of,
)

_READ_GATE = """
    SELECT (SELECT count(*) FROM holders WHERE key = ?1), coalesce(max(last_time), 0),
        coalesce(max(next_time), 0)
    FROM gates WHERE key = ?1
"""
_SAVE_HOLDER = "INSERT OR REPLACE INTO holders (run_id, node_id, key) VALUES (?, ?, ?)"
_SAVE_TIMES = "INSERT OR REPLACE INTO gates (key, last_time, next_time) VALUES (?, ?, ?)"


def admit(db: Connection, tickets: Sequence[LimitRequest], now: int) -> list[LimitGrant]:
    with db:
        db.execute("BEGIN IMMEDIATE")
        gates = {
            key: KeyState(*db.execute(_READ_GATE, (key,)).fetchone()) for key in keys_of(tickets)
        }
        verdicts = judge(tickets, gates, now)
        if any(verdict.admitted for verdict in verdicts):
            holders = holders_of(tickets, verdicts)
            db.executemany(_SAVE_HOLDER, holders)
            times = [(key, g.last_time, g.next_time) for key, g in gates.items() if g.next_time]
            db.executemany(_SAVE_TIMES, times)
            db.execute("DELETE FROM gates WHERE next_time < ?", (now - KEPT_MICROS,))
    return verdicts
