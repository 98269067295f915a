"""A server's connections, which all of its namespaces share."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import TYPE_CHECKING, TypeAlias

import asyncpg

from dagwire_server.errors import RefusedError
from dagwire_server.store.interface import StoreError

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy

Connection: TypeAlias = "asyncpg.Connection[asyncpg.Record] | PoolConnectionProxy[asyncpg.Record]"

APPLICATION = "dagwire"
CALL_SECONDS = 30
CONNECT_SECONDS = 5
FROZEN_SECONDS = 2
"""How long a replica may keep the database waiting while it holds a lock."""
_CONNECTIONS = 8
_CACHED_STATEMENTS = 500

SETTINGS = {
    "application_name": APPLICATION,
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


class Pool:
    """Connections are made when they are needed, so it recovers from a restart by itself."""

    def __init__(self, url: str) -> None:
        self._pool = asyncpg.create_pool(
            url,
            min_size=0,
            max_size=_CONNECTIONS,
            reset=_keep_session,
            timeout=CONNECT_SECONDS,
            statement_cache_size=_CACHED_STATEMENTS,
            server_settings=SETTINGS,
        )

    async def open(self) -> None:
        await self._pool

    @contextlib.asynccontextmanager
    async def connection(self, turn: asyncio.Lock | None = None) -> AsyncIterator[Connection]:
        """For one call, whose time includes the wait for its turn. Raises StoreError."""
        with as_store_errors():
            async with (
                asyncio.timeout(CALL_SECONDS),
                turn or contextlib.nullcontext(),
                self._pool.acquire() as connection,
            ):
                try:
                    yield connection
                except RefusedError:
                    raise
                except BaseException:
                    # The pool would wait for its statement or its rollback, perhaps for ever.
                    with contextlib.suppress(asyncpg.InterfaceError):
                        connection.terminate()
                    raise

    def close(self) -> None:
        self._pool.terminate()


async def _keep_session(_: object) -> None:
    """No call changes a session's settings, so the usual round trip to reset them is saved."""


def _first_line(error: Exception) -> str:
    """The other lines may quote users' data."""
    return str(error).partition("\n")[0] or type(error).__name__
