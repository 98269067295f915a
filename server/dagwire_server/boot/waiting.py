"""A server that starts before its database waits for it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from dagwire_server.base.errors import StartupError
from dagwire_server.runtime.clock import nap
from dagwire_server.store.database import Database
from dagwire_server.store.errors import UnreachableError

logger = logging.getLogger(__name__)

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 2.0
_REMINDER_SECONDS = 30


async def open_when_reachable(
    open_database: Callable[[], Awaitable[Database]], stop: asyncio.Event | None
) -> Database:
    """It tries until `stop` is set, or only once if there is none. Raises StartupError."""
    pause, next_reminder = _FIRST_PAUSE_SECONDS, 0.0
    while True:
        try:
            return await open_database()
        except UnreachableError as error:
            if stop is None:
                raise
            if time.monotonic() >= next_reminder:
                logger.warning("waiting for the database", extra={"error": str(error)})
                next_reminder = time.monotonic() + _REMINDER_SECONDS
            if await nap(stop, pause):
                raise StartupError(f"stopped while waiting: {error}") from None
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
