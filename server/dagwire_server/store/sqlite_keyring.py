"""Tokens and namespaces on SQLite."""

from sqlite3 import Connection

from dagwire_server.errors import NotFoundError, WrongStateError
from dagwire_server.store.database import TokenRecord
from dagwire_server.store.interface import Receipt
from dagwire_server.store.sqlite_receipts import once
from dagwire_server.store.sqlite_thread import ConnectionThread
from dagwire_server.values import quote


class SqliteKeyring:
    def __init__(self, writer: ConnectionThread, reader: ConnectionThread) -> None:
        self._writer = writer
        self._reader = reader

    async def save_token(self, token: TokenRecord, receipt: Receipt) -> Receipt:
        def save(db: Connection) -> None:
            db.execute("INSERT OR IGNORE INTO namespaces VALUES (?)", (token.namespace,))
            if not db.execute(
                "INSERT OR IGNORE INTO tokens VALUES (?, ?, ?, ?, ?)", token
            ).rowcount:
                raise WrongStateError(f"there is already a token {quote(token.name)}")

        return await self._writer.run(once(receipt, save))

    async def delete_token(self, namespace: str, name: str, receipt: Receipt) -> Receipt:
        def delete(db: Connection) -> None:
            query = "DELETE FROM tokens WHERE namespace = ? AND name = ?"
            if not db.execute(query, (namespace, name)).rowcount:
                raise NotFoundError(f"there is no token {quote(name)}")

        return await self._writer.run(once(receipt, delete))

    async def list_tokens(self) -> list[TokenRecord]:
        rows = await self._reader.rows("SELECT * FROM tokens ORDER BY namespace, name")
        return [TokenRecord(*row) for row in rows]

    async def list_namespaces(self) -> list[str]:
        return [name for (name,) in await self._reader.rows("SELECT name FROM namespaces")]
