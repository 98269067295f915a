"""A server's connections, which all of its namespaces share."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

import asyncpg

from dagwire_server.base.errors import RefusedError
from dagwire_server.store.errors import StoreError
from dagwire_server.store.postgres.connection import Connection as Connection
from dagwire_server.store.postgres.connection import Endpoint

CALL_SECONDS = 30
FROZEN_SECONDS = 2
"""How long a replica may keep the database waiting while it holds a lock."""
_CONNECTIONS = 8

SETTINGS = {
    "synchronous_commit": "on",
    "default_transaction_isolation": "read committed",
    "idle_in_transaction_session_timeout": f"{FROZEN_SECONDS}s",
    "statement_timeout": f"{CALL_SECONDS}s",
    "lock_timeout": "0",
    # Planning an append takes longer than running it, so plans are kept. One made while the tables
    # were small must still be good when they are large, so it may only follow indexes.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "jit": "off",
}


class RejectedError(StoreError):
    """The database will never take this statement's data. None of it was written."""


@contextlib.contextmanager
def as_store_errors() -> Iterator[None]:
    try:
        yield
    except (
        asyncpg.DataError,
        asyncpg.IntegrityConstraintViolationError,
        asyncpg.ProgramLimitExceededError,
    ) as error:
        raise RejectedError(_first_line(error)) from error
    except TimeoutError as error:
        raise StoreError("PostgreSQL did not answer in time") from error
    except (
        asyncpg.PostgresError,
        asyncpg.InterfaceError,
        asyncpg.InternalClientError,
        OSError,
    ) as error:
        raise StoreError(_first_line(error)) from error


class ConnectionPool:
    """Connections are made when they are needed, so it recovers from a restart by itself.

    asyncpg's pool would do, but it starts a task for each call, which slows every commit.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self._slots = asyncio.Semaphore(_CONNECTIONS)
        self._idle: list[Connection] = []
        self._is_closed = False

    @contextlib.asynccontextmanager
    async def connection(self, turn: asyncio.Lock | None = None) -> AsyncIterator[Connection]:
        """For one call, whose time includes the wait for its turn. Raises StoreError."""
        with as_store_errors():
            async with asyncio.timeout(CALL_SECONDS), turn or contextlib.nullcontext(), self._slots:
                connection, is_sound = await self._take(), False
                try:
                    yield connection
                    is_sound = True
                except RefusedError:
                    is_sound = True
                    raise
                finally:
                    if is_sound and not self._is_closed:
                        self._idle.append(connection)
                    else:
                        # To wait for its statement, or for a rollback, might take for ever.
                        connection.terminate()

    def close(self) -> None:
        self._is_closed = True
        while self._idle:
            self._idle.pop().terminate()

    async def _take(self) -> Connection:
        while self._idle:
            if not (connection := self._idle.pop()).is_closed():
                return connection
        return await self.endpoint.connect(SETTINGS)


def _first_line(error: Exception) -> str:
    """The other lines may quote users' data."""
    return str(error).partition("\n")[0] or type(error).__name__
