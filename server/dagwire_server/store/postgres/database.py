"""A PostgreSQL database, with a schema for each namespace."""

import contextlib
import re
from collections.abc import Iterator
from typing import Self

import asyncpg

from dagwire_server.base.errors import StartupError
from dagwire_server.store.database import DEFAULT_NAMESPACE
from dagwire_server.store.errors import StoreError
from dagwire_server.store.log import Store
from dagwire_server.store.postgres.cluster import PostgresCluster
from dagwire_server.store.postgres.dialect import PostgresDialect
from dagwire_server.store.postgres.listener import Listener
from dagwire_server.store.postgres.pool import ConnectionPool
from dagwire_server.store.postgres.schemas import check_server, prepare_schema, schema_of
from dagwire_server.store.postgres.store import PostgresStore
from dagwire_server.store.sql.tokens import SqlTokenStore


class PostgresDatabase:
    def __init__(self, url: str, name: str) -> None:
        self._name = name
        self._pool = ConnectionPool(url)
        self._listener = Listener(url)
        self._resources = contextlib.AsyncExitStack()
        self.token_store = SqlTokenStore(PostgresDialect(self._pool, schema_of(DEFAULT_NAMESPACE)))

    @classmethod
    async def open(cls, url: str, name: str) -> Self:
        """`name` stands for the URL in messages. Raises StartupError."""
        database = cls(url, name)
        try:
            with while_opening(url, name):
                await database._start()
        except BaseException:
            await database.close()
            raise
        return database

    async def store(self, namespace: str) -> Store:
        schema = await self._prepare(namespace)
        sql = PostgresDialect(self._pool, schema)
        cluster = PostgresCluster(sql, schema)
        self._listener.receivers[schema] = cluster.take_hint
        self._resources.push_async_callback(cluster.close)
        return PostgresStore(sql, cluster)

    async def close(self) -> None:
        await self._resources.aclose()

    async def _start(self) -> None:
        self._resources.callback(self._pool.close)
        await self._prepare(DEFAULT_NAMESPACE)
        await self._listener.start()
        self._resources.push_async_callback(self._listener.stop)

    async def _prepare(self, namespace: str) -> str:
        schema = schema_of(namespace)
        async with self._pool.connection() as connection:
            check_server(connection, self._name)
            await connection.execute("BEGIN")
            await prepare_schema(connection, schema, self._name)
            await connection.execute("COMMIT")
        return schema


@contextlib.contextmanager
def while_opening(url: str, name: str) -> Iterator[None]:
    """Turns failures into StartupError. What is said of a bad URL could quote its password."""
    unreadable = StartupError(
        "cannot read the store's URL: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with "
        "valid options, and with characters such as @ / ? # percent-encoded"
    )
    # Part of a badly escaped password would be taken for the host or the database.
    if re.search(r"://.*[@/?#].*@", url, re.DOTALL):
        raise unreadable
    try:
        yield
    except StoreError as error:
        if isinstance(error.__cause__, asyncpg.ClientConfigurationError):
            raise unreadable from None
        raise StartupError(f"cannot open the store {name}: {error}") from None
    except ValueError, IndexError, OverflowError:
        raise unreadable from None
