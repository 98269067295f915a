"""Connections to PostgreSQL, made directly or through a pooler such as PgBouncer.

A pooler may give each transaction another session, so behind one nothing is kept in the session:
no setting, prepared statement or LISTEN.
"""

import re
import ssl
from collections.abc import Mapping

import asyncpg

from dagwire_server.store.postgres.url import read_url

APPLICATION = "dagwire"
_CACHED_STATEMENTS = 500
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED"
# PgBouncer gives one code to all of its errors, a wrong password included.
_POOLER_WAITS = re.compile("cannot connect|has been failing|timeout|no more conn|crashed|shut")


class Connection(asyncpg.Connection):
    opening = _BEGIN

    async def begin(self, *statements: str) -> None:
        """Open a transaction that has the settings, and run the statements, in one round trip."""
        await self.execute("; ".join((self.opening, *statements)))


class Endpoint:
    def __init__(self, url: str) -> None:
        """Raises StartupError and ValueError."""
        self._address = read_url(url)
        self.is_pooled = self._address.is_pooled
        """Known from the first connection on."""

    async def connect(self, settings: Mapping[str, str]) -> Connection:
        if self.is_pooled is None:
            self.is_pooled = await self._finds_pooler()
        connection = await self._open(0 if self.is_pooled else _CACHED_STATEMENTS)
        verb = "SET LOCAL" if self.is_pooled else "SET"
        commands = [f"{verb} {name} = '{value}'" for name, value in settings.items()]
        if self.is_pooled:
            connection.opening = "; ".join([_BEGIN, *commands])
            return connection
        try:
            await connection.execute("; ".join(commands))
        except BaseException:
            connection.terminate()
            raise
        return connection

    async def _finds_pooler(self) -> bool:
        """A pooler greets its client with a process id that it has made up."""
        connection = await self._open(0)
        try:
            own = await connection.fetchval("SELECT pg_backend_pid()")
            return bool(own != connection.get_server_pid())
        finally:
            connection.terminate()

    async def _open(self, cached_statements: int) -> Connection:
        return await asyncpg.connect(
            self._address.dsn,
            timeout=self._address.connect_seconds,
            statement_cache_size=cached_statements,
            server_settings={"application_name": APPLICATION},
            connection_class=Connection,
        )


def is_unreachable(error: BaseException | None) -> bool:
    """Whether the database is down, starting or full, as opposed to refusing this client."""
    if isinstance(error, asyncpg.ProtocolViolationError):
        return bool(_POOLER_WAITS.search(str(error)))
    if isinstance(error, ssl.SSLError | PermissionError) or "rejected SSL" in str(error):
        return isinstance(error, ssl.SSLEOFError)
    return isinstance(
        error,
        OSError
        | asyncpg.PostgresConnectionError
        | asyncpg.OperatorInterventionError
        | asyncpg.TooManyConnectionsError
        | asyncpg.TargetServerAttributeNotMatched,
    )
