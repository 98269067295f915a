"""Runs SQL in one namespace's schema."""

import asyncio
from typing import Any

from dagwire_server.base.errors import RefusedError
from dagwire_server.base.limits import PAGE_BYTES
from dagwire_server.store.postgres.pool import Connection, ConnectionPool
from dagwire_server.store.postgres.text import escape, unescape
from dagwire_server.store.sql.dialect import Row, Statement, Steps

_PAGE_ROWS = 1024
# A body's length is known without reading it, so those beyond the page cost little.
_PAGE = f"""
    SELECT * FROM (
        SELECT *, sum(length(body)) OVER (ROWS UNBOUNDED PRECEDING) AS filled
        FROM (SELECT * FROM ({{}}) AS wanted LIMIT {_PAGE_ROWS}) AS candidates
    ) AS measured WHERE filled - length(body) < {PAGE_BYTES}
"""


class PostgresDialect:
    for_update = "FOR UPDATE"
    for_share = "FOR SHARE"
    skip_locked = "FOR UPDATE SKIP LOCKED"

    def __init__(self, pool: ConnectionPool, schema: str) -> None:
        self._pool = pool
        self._prefix = f" {schema}."
        # If they queued in the database, each of a frozen replica's would hold the lock in turn.
        self._turn = asyncio.Lock()

    async def rows(self, text: str, *arguments: Any) -> list[Row]:
        """A transaction of its own, in one round trip unless a pooler needs the settings again."""
        async with self._pool.connection() as connection:
            if is_pooled := self._pool.endpoint.is_pooled:
                await connection.begin()
            rows: list[Row] = await self._run(connection, Statement(text, arguments, True))
            if is_pooled:
                await connection.execute("COMMIT")
            return rows

    async def page(self, text: str, *arguments: Any) -> tuple[list[Row], bool]:
        rows = await self.rows(_PAGE.format(text), *arguments)
        more = bool(rows) and (len(rows) == _PAGE_ROWS or rows[-1][-1] >= PAGE_BYTES)
        return [row[:-1] for row in rows], more

    async def transact[Result](self, steps: Steps[Result], *, alone: bool = False) -> Result:
        locks = [f"SELECT FROM{self._prefix}deletions FOR UPDATE"] if alone else []
        async with self._pool.connection(self._turn if alone else None) as connection:
            await connection.begin(*locks)
            answer: Any = None
            while True:
                try:
                    statement = steps.send(answer)
                except StopIteration as end:
                    await connection.execute("COMMIT")
                    result: Result = end.value
                    return result
                except RefusedError:
                    await connection.execute("ROLLBACK")
                    raise
                answer = await self._run(connection, statement)

    async def _run(self, connection: Connection, statement: Statement) -> Any:
        text = statement.text.replace(" ns.", self._prefix)
        arguments = map(escape, statement.arguments)
        if statement.gives_rows:
            return [tuple(map(unescape, row)) for row in await connection.fetch(text, *arguments)]
        return int((await connection.execute(text, *arguments)).rpartition(" ")[2])
