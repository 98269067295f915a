"""A PostgreSQL database, with a schema for each namespace."""

import asyncio
import contextlib
import itertools
import re
import ssl
from collections.abc import Iterator
from typing import Self

import asyncpg

from dagwire_server.base.errors import StartupError
from dagwire_server.store.database import DEFAULT_NAMESPACE
from dagwire_server.store.errors import StoreError, UnreachableError
from dagwire_server.store.log import Store
from dagwire_server.store.postgres.cluster import PostgresCluster
from dagwire_server.store.postgres.connection import Endpoint, is_unreachable
from dagwire_server.store.postgres.dialect import PostgresDialect
from dagwire_server.store.postgres.heartbeat import Heartbeat
from dagwire_server.store.postgres.listener import Hint, Listener
from dagwire_server.store.postgres.pool import ConnectionPool
from dagwire_server.store.postgres.schemas import (
    SHARED_SCHEMA,
    check_server,
    prepare_schema,
    schema_of,
)
from dagwire_server.store.postgres.store import PostgresStore
from dagwire_server.store.sql.tokens import SqlTokenStore


class PostgresDatabase:
    def __init__(self, url: str, name: str) -> None:
        self._name = name
        self._pool = ConnectionPool(endpoint := Endpoint(url))
        self._heartbeat = heartbeat = Heartbeat(endpoint, self._pool, self._prompt_polls)
        self._listener = Listener(
            endpoint,
            lambda: heartbeat.registration.server,
            self._deliver,
            lambda: self._prompt_polls(concerns_all=True),
        )
        self._clusters: dict[str, PostgresCluster] = {}
        """By schema."""
        self._turns = itertools.count()
        self._resources = contextlib.AsyncExitStack()
        self.token_store = SqlTokenStore(PostgresDialect(self._pool, SHARED_SCHEMA))

    @classmethod
    async def open(cls, url: str, name: str) -> Self:
        """`name` stands for the URL in messages. Raises StartupError."""
        with while_opening(url, name):
            database = cls(url, name)
            try:
                await database._start()
            except BaseException:
                await database.close()
                raise
        return database

    async def store(self, namespace: str) -> Store:
        schema = await self._prepare(namespace)
        sql = PostgresDialect(self._pool, schema)
        cluster = self._clusters[schema] = PostgresCluster(sql, schema, self._heartbeat)
        return PostgresStore(sql, cluster)

    async def close(self) -> None:
        await self._resources.aclose()

    async def _start(self) -> None:
        self._resources.callback(self._pool.close)
        await self._prepare(DEFAULT_NAMESPACE)
        await self._listener.start()
        self._resources.push_async_callback(self._listener.stop)
        self._resources.push_async_callback(self._heartbeat.close)
        self._resources.push_async_callback(self._close_clusters)

    async def _close_clusters(self) -> None:
        await asyncio.gather(*(cluster.close() for cluster in self._clusters.values()))

    def _deliver(self, hint: Hint) -> None:
        if cluster := self._clusters.get(hint.schema):
            cluster.take_hint(hint)

    def _prompt_polls(self, concerns_all: bool) -> None:
        """Namespaces take turns, so many idle ones cost the database what one does."""
        joined, turn = [each for each in self._clusters.values() if each.replica], next(self._turns)
        for at, cluster in enumerate(joined):
            if concerns_all or at == turn % len(joined) or cluster.has_leases_to_end:
                cluster.prompt_poll()

    async def _prepare(self, namespace: str) -> str:
        schema = schema_of(namespace)
        async with self._pool.connection() as connection:
            check_server(connection, self._name)
            await connection.begin()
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
        failure = UnreachableError if is_unreachable(error.__cause__) else StartupError
        message = f"cannot open the store {name}: {error}"
        if isinstance(error.__cause__, ssl.SSLCertVerificationError):
            message += ": if a private authority signed it, give that one's file as sslrootcert"
        raise failure(message) from None
    except ValueError, IndexError, OverflowError:
        raise unreadable from None
