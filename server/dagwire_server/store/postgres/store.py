"""One namespace's runs, as one replica sees them."""

from collections.abc import Collection, Sequence

from dagwire_server.store.limiter import LimitGrant, LimitRequest
from dagwire_server.store.log import RUN_FORMAT, Append, Outcome, Page
from dagwire_server.store.postgres.append import LogWriter
from dagwire_server.store.postgres.cluster import PostgresCluster
from dagwire_server.store.postgres.dialect import PostgresDialect
from dagwire_server.store.postgres.limiter import admit
from dagwire_server.store.postgres.statement import type_lines
from dagwire_server.store.sql.store import SqlStore

_IS_KNOWN = "format <= $2 AND string_to_array(coalesce(types, ''), chr(10)) <@ $3"
# Runs without an owner are looked for in the gaps between the numbers of the leases, so those that
# live replicas own are never read.
_DUE = f"""
    SELECT run_id FROM ns.runs WHERE wake_time > 0 AND wake_time <= $1 AND {_IS_KNOWN}
    UNION ALL
    SELECT unnest(ARRAY(
        SELECT run_id FROM ns.runs
        WHERE wake_time = 0 AND owner > below AND owner < above AND {_IS_KNOWN}))
    FROM (
        SELECT replica AS below,
            coalesce(lead(replica) OVER (ORDER BY replica), {2**63 - 1}) AS above
        FROM (SELECT replica FROM ns.leases UNION ALL SELECT -1) AS live
    ) AS gaps
"""


class PostgresStore(SqlStore):
    def __init__(self, sql: PostgresDialect, cluster: PostgresCluster) -> None:
        super().__init__(sql)
        self.cluster = cluster
        self._postgres = sql
        self._log = LogWriter(sql, cluster.replica)

    async def append(self, appends: Sequence[Append], *, resend: bool) -> list[Outcome]:
        appends = await self.blobs.prepare(appends)
        # A resend stays with the lease that it was first sent under.
        if self._log.replica != self.cluster.replica and not (resend and self._log.replica):
            self._log = LogWriter(self._postgres, self.cluster.replica)
        return await self._log.append(appends, resend)

    async def admit(self, requests: Sequence[LimitRequest], now: int) -> list[LimitGrant]:
        return await self._postgres.transact(admit(requests, self.cluster.replica))

    async def head(self) -> int:
        return await self.cluster.positions.head()

    async def read_all(self, after_position: int) -> Page:
        if (settled := await self.cluster.positions.settled()) <= after_position:
            return Page([], more=False)
        where = "position > $1 AND position <= $2 AND last_sequence > 0 ORDER BY position"
        return await self._page(where, after_position, settled)

    async def due_runs(self, time: int, types: Collection[str]) -> list[str]:
        rows = await self._sql.rows(_DUE, time, RUN_FORMAT, type_lines(types))
        return [run_id for (run_id,) in rows]
