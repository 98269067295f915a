"""A server's one listening connection, which also cuts off replicas that froze holding a lock."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from dagwire_server.store.cluster import NEW_MESSAGES
from dagwire_server.store.errors import StoreError
from dagwire_server.store.postgres.pool import (
    APPLICATION,
    CONNECT_SECONDS,
    FROZEN_SECONDS,
    SETTINGS,
    as_store_errors,
    connect,
)

CHANNEL = "dagwire"
_CHECK_SECONDS = 0.5
# PostgreSQL's own timeout does not run between preparing a statement and executing it, nor while
# a result waits to be read.
_CUT_OFF_FROZEN = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = session_user
        AND application_name = '{APPLICATION}' AND backend_xid IS NOT NULL
        AND wait_event IN ('ClientRead', 'ClientWrite')
        AND state_change < clock_timestamp() - interval '{FROZEN_SECONDS}s'
"""


class Hint(NamedTuple):
    schema: str
    topic: str
    sender: int = 0
    addressee: int = 0
    """0 is every replica but the sender."""

    def payload(self) -> str:
        return msgspec.json.encode(self).decode()


class Listener:
    def __init__(self, url: str) -> None:
        self.receivers: dict[str, Callable[[Hint], None]] = {}
        """By schema."""
        self._url = url

    async def start(self) -> None:
        """Raises StoreError. Once it has started, it reconnects by itself."""
        with as_store_errors():
            await self._connect()
        self._task = asyncio.create_task(self._check_forever())

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        self._connection.terminate()

    async def _connect(self) -> None:
        async with asyncio.timeout(CONNECT_SECONDS):
            self._connection = await connect(self._url, SETTINGS)
            await self._connection.add_listener(CHANNEL, self._deliver)

    async def _check_forever(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            try:
                with as_store_errors():
                    if self._connection.is_closed():
                        await self._connect()
                        for schema, receive in self.receivers.items():
                            receive(Hint(schema, NEW_MESSAGES, sender=-1))
                    await self._connection.fetch(_CUT_OFF_FROZEN, timeout=CONNECT_SECONDS)
            except StoreError:
                self._connection.terminate()

    def _deliver(self, _connection: object, _pid: int, _channel: str, payload: object) -> None:
        with contextlib.suppress(msgspec.DecodeError):
            hint = msgspec.json.decode(str(payload), type=Hint)
            if receive := self.receivers.get(hint.schema):
                receive(hint)
