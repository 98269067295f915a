"""Runs the shared SQL on SQLite."""

import contextlib
import functools
from sqlite3 import Connection
from typing import Any

from dagwire_server.base.limits import PAGE_BYTES
from dagwire_server.store.sql.dialect import Row, Steps
from dagwire_server.store.sqlite.thread import ConnectionThread


@functools.lru_cache(maxsize=1024)
def translate(text: str) -> str:
    return text.replace(" ns.", " ").replace("$", "?")


class SqliteDialect:
    for_update = for_share = skip_locked = ""
    """There is only one writer."""

    def __init__(self, writer: ConnectionThread, reader: ConnectionThread) -> None:
        self._writer = writer
        self._reader = reader

    async def rows(self, text: str, *arguments: Any) -> list[Row]:
        return await self._reader.run(lambda db: db.execute(translate(text), arguments).fetchall())

    async def page(self, text: str, *arguments: Any) -> tuple[list[Row], bool]:
        def read(db: Connection) -> tuple[list[Row], bool]:
            found, size = [], 0
            with contextlib.closing(db.execute(translate(text), arguments)) as rows:
                while size < PAGE_BYTES and (row := rows.fetchone()):
                    found.append(row)
                    size += len(row[0])
            return found, size >= PAGE_BYTES

        return await self._reader.run(read)

    async def transact[Result](self, steps: Steps[Result], *, alone: bool = False) -> Result:
        def run(db: Connection) -> Result:
            with db:
                db.execute("BEGIN IMMEDIATE")
                answer: Any = None
                while True:
                    try:
                        statement = steps.send(answer)
                    except StopIteration as end:
                        result: Result = end.value
                        return result
                    cursor = db.execute(translate(statement.text), statement.arguments)
                    answer = cursor.fetchall() if statement.gives_rows else cursor.rowcount

        return await self._writer.run(run)
