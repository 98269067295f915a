"""Sends appends, and finds out what became of those that got no answer."""

from collections.abc import Sequence

from dagwire_server.base.limits import MIB
from dagwire_server.store.errors import StoreError
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.log import Append, Outcome
from dagwire_server.store.postgres.cluster import lease_lost
from dagwire_server.store.postgres.dialect import PostgresDialect
from dagwire_server.store.postgres.pool import RejectedError
from dagwire_server.store.postgres.positions import BLOCK
from dagwire_server.store.postgres.statement import AppendStatement
from dagwire_server.store.sql.rows import FIND_POSITION

_STATEMENT_BYTES = 64 * MIB
"""A larger group is sent in parts, each of which ends well within a call's time."""
_RAISE_FENCE = "UPDATE ns.leases SET fence = greatest(fence, $2) WHERE replica = $1 RETURNING fence"
_WAS_GIVEN_UP = """
    SELECT FROM ns.runs WHERE run_id = $1 AND owner != $2
        AND (SELECT count(*) FROM ns.idempotency WHERE request_id = ANY($3)) = cardinality($3)
"""


class LogWriter:
    """Writes under one lease."""

    def __init__(self, sql: PostgresDialect, replica: int) -> None:
        self.replica = replica
        self._sql = sql
        self._fence = 0
        self._in_doubt = False

    async def append(self, appends: Sequence[Append], resend: bool) -> list[Outcome]:
        if (resend or self._in_doubt) and not await self._raise_fence():
            return [lease_lost() for _ in appends]
        pending = {
            index: append
            for index, append in enumerate(appends)
            if append.writes and not (resend and await self._find_landed(append))
        }
        self._in_doubt = True
        sent = await self._send([*pending.values()]) if pending else []
        self._in_doubt = False
        outcomes = dict(zip(pending, sent, strict=True))
        return [outcomes.get(index) for index in range(len(appends))]

    async def _raise_fence(self) -> bool:
        """An earlier statement that has begun is waited for. One that has not will do nothing."""
        self._fence += 1
        return bool(await self._sql.rows(_RAISE_FENCE, self.replica, self._fence))

    async def _find_landed(self, append: Append) -> bool:
        for entry in append.entries:
            key = append.run_id, entry.last_sequence, entry.events
            if not (rows := await self._sql.rows(FIND_POSITION, *key)):
                return False
            ((entry.position,),) = rows
        if append.entries:
            return True
        # An append without entries is safe to repeat, but is refused if it gave up its run.
        if append.hands_over or (append.record and append.record.wake_time != 0):
            requests = [*{record.request_id for record in append.idempotency}]
            return bool(await self._sql.rows(_WAS_GIVEN_UP, append.run_id, self.replica, requests))
        return False

    async def _send(self, appends: Sequence[Append]) -> list[Outcome]:
        half = len(appends) // 2
        has_positions = sum(len(each.entries) + bool(each.plan) for each in appends) <= BLOCK
        if not (half or has_positions):
            return [StoreError(f"one commit cannot add over {BLOCK:,} entries to a run")]
        if not half or (has_positions and sum(map(_size, appends)) <= _STATEMENT_BYTES):
            try:
                return await self._commit(appends)
            except RejectedError as error:
                if not half:
                    return [StoreError(str(error))]
        return await self._send(appends[:half]) + await self._send(appends[half:])

    async def _commit(self, appends: Sequence[Append]) -> list[Outcome]:
        statement = AppendStatement(appends, self.replica, self._fence)
        ((has_lease, base, refused, winners),) = await self._sql.rows(
            statement.text, *statement.arguments
        )
        if not has_lease:
            return [lease_lost() for _ in appends]
        refused, earlier = (
            set(refused),
            {winner[0]: IdempotencyRecord(*winner) for winner in winners or ()},
        )
        outcomes: list[Outcome] = []
        for append, place in zip(appends, statement.places, strict=True):
            if append.run_id not in refused:
                outcomes.append(None)
                for offset, entry in enumerate(append.entries, start=place):
                    entry.position = base + offset
            elif append.plan:
                outcomes.append(earlier[append.idempotency[0].request_id])
            else:
                outcomes.append(StoreError("this replica does not own the run"))
        return outcomes


def _size(append: Append) -> int:
    events = sum(len(entry.events) for entry in append.entries)
    bodies = append.plan or b"", append.checkpoint or b"", *append.values.values()
    return events + sum(map(len, bodies))
