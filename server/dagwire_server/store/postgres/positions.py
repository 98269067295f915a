"""Positions in the log, which replicas take without waiting for each other.

An append takes a block of them from a sequence, so a lower one may commit after a higher one. Until
it ends, it holds a shared advisory lock whose key is below its block. Nobody waits for that lock:
readers only look it up, and stop short of the lowest, so they never skip a late commit.
"""

import asyncio

from dagwire_server.store.postgres.dialect import PostgresDialect
from dagwire_server.store.postgres.pool import CALL_SECONDS, as_store_errors
from dagwire_server.store.sql.dialect import select

BLOCK = 2**16
"""The sequence's increment, and so the most rows that one statement can add to the log."""
_FIRST_KEY = ord("D") << 56
"""Keys start here, away from the small numbers that other programs lock."""
_POLL_SECONDS = 0.002

TAKE_BLOCK = f"""
    announced AS MATERIALIZED (
        SELECT pg_advisory_xact_lock_shared({_FIRST_KEY} + last_value) FROM ns.positions
        WHERE EXISTS (TABLE landing)
    ),
    block AS MATERIALIZED (SELECT nextval(' ns.positions') - {BLOCK} AS base FROM announced)
"""
"""Two parts of an append's statement. The block is taken only if `landing` has rows."""

_HIGHEST = "SELECT greatest(highest, (SELECT max(position) FROM ns.log)) FROM ns.deletions"
# An append's lock on the sequence tells which namespace it belongs to.
_BOUNDS = f"""
    SELECT ({_HIGHEST}), min(key) - {_FIRST_KEY} FROM (
        SELECT min(classid::bigint << 32 | objid::bigint)
            FILTER (WHERE locktype = 'advisory') AS key
        FROM pg_locks
        WHERE database = (SELECT oid FROM pg_database WHERE datname = current_database())
            AND (relation = ' ns.positions'::regclass OR locktype = 'advisory' AND objsubid = 1
                AND classid::bigint BETWEEN {_FIRST_KEY >> 32} AND {2**31 - 1})
        GROUP BY virtualtransaction HAVING bool_or(locktype = 'relation')
    ) AS appending
"""
_RAISE_SEQUENCE = f"""
    SELECT setval(' ns.positions', highest) FROM ({_HIGHEST}) AS log (highest)
    WHERE highest > (SELECT last_value FROM ns.positions)
"""


async def raise_sequence(sql: PostgresDialect) -> None:
    """A writer does this first, since `migrate` and logical replication copy only rows."""
    await sql.transact(select(_RAISE_SEQUENCE), alone=True)


class Positions:
    """How far the log is settled: a later statement sees all that will ever commit up to there."""

    def __init__(self, sql: PostgresDialect) -> None:
        self._sql = sql
        self._settled = 0
        """A lock that is taken late can have a lower key. Its append takes its block after the
        lock, and so above all that had committed, which therefore stays settled.
        """

    async def settled(self) -> int:
        await self._look()
        return self._settled

    async def head(self) -> int:
        """The highest position that has committed, once the appends below it have ended."""
        head = await self._look()
        with as_store_errors():
            async with asyncio.timeout(CALL_SECONDS):
                while self._settled < head:
                    await asyncio.sleep(_POLL_SECONDS)
                    await self._look()
        return head

    async def _look(self) -> int:
        """Gives the highest position. The locks are read last, so they include appends below it."""
        before = self._settled
        ((highest, below_appends),) = await self._sql.rows(_BOUNDS)
        settled = highest if below_appends is None else min(highest, below_appends)
        # A database that has failed over may have lost commits, and gives their positions again.
        self._settled = settled if highest < before else max(self._settled, settled)
        return int(highest)
