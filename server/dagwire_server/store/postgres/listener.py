"""A server's one connection for hints, which also cuts off replicas that froze holding a lock.

Hints come by NOTIFY. A pooler does not pass that on, so a server behind one polls a table.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from dagwire_server.store.errors import StoreError
from dagwire_server.store.postgres.connection import APPLICATION, Endpoint
from dagwire_server.store.postgres.pool import FROZEN_SECONDS, SETTINGS, as_store_errors
from dagwire_server.store.postgres.schemas import SHARED_SCHEMA

_CHANNEL = "dagwire"
_CHECK_SECONDS = 0.5
_ANSWER_SECONDS = 5
_SHORTEST_POLL_SECONDS, _LONGEST_POLL_SECONDS, _POLL_GROWTH = 0.002, 0.1, 1.25
# PostgreSQL's own timeout does not run between preparing a statement and executing it, nor while
# a result waits to be read.
_CUT_OFF_FROZEN = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = session_user
        AND application_name = '{APPLICATION}' AND backend_xid IS NOT NULL
        AND wait_event IN ('ClientRead', 'ClientWrite')
        AND state_change < clock_timestamp() - interval '{FROZEN_SECONDS}s'
"""
_TAKE_HINTS = f"DELETE FROM {SHARED_SCHEMA}.hints WHERE server = $1 RETURNING payload"

POST_HINTS = f"""
    posted AS (
        INSERT INTO {SHARED_SCHEMA}.hints (server, payload)
        SELECT server, hint FROM {SHARED_SCHEMA}.servers, unnest($1::text[]) AS hint WHERE polls
    ),
    notified AS (SELECT count(pg_notify('{_CHANNEL}', hint)) FROM unnest($1::text[]) AS hint)
"""
"""Parts of a statement, which must read `notified`, and whose first argument is the payloads."""


class Hint(NamedTuple):
    schema: str
    topic: str
    sender: int = 0
    addressee: int = 0
    """0 is every replica but the sender."""

    def payload(self) -> str:
        return msgspec.json.encode(self).decode()


class Listener:
    def __init__(
        self,
        endpoint: Endpoint,
        server: Callable[[], int],
        on_hint: Callable[[Hint], None],
        on_gap: Callable[[], None],
    ) -> None:
        """`server` gives this one's number. `on_gap` is called when hints may have been missed."""
        self._endpoint = endpoint
        self._server = server
        self._on_hint = on_hint
        self._on_gap = on_gap

    async def start(self) -> None:
        """Raises StoreError. Once it has started, it reconnects by itself."""
        with as_store_errors():
            await self._connect()
        self._task = asyncio.create_task(self._listen_forever())

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        self._connection.terminate()

    async def _connect(self) -> None:
        self._connection = await self._endpoint.connect(SETTINGS)
        if not self._endpoint.is_pooled:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._connection.add_listener(_CHANNEL, self._on_notification)

    async def _listen_forever(self) -> None:
        self._poll_seconds: float = _LONGEST_POLL_SECONDS
        while True:
            try:
                with as_store_errors():
                    if self._connection.is_closed():
                        await self._connect()
                        self._on_gap()
                    async with asyncio.timeout(_CHECK_SECONDS + _ANSWER_SECONDS):
                        await self._take_hints_until(time.monotonic() + _CHECK_SECONDS)
                        await self._connection.fetch(_CUT_OFF_FROZEN)
            except StoreError:
                self._connection.terminate()
                await asyncio.sleep(_CHECK_SECONDS)

    async def _take_hints_until(self, end: float) -> None:
        """Polls are close together while hints keep coming, and grow apart when none do."""
        if not (self._endpoint.is_pooled and self._server()):
            await asyncio.sleep(end - time.monotonic())
            return
        while time.monotonic() < end:
            await asyncio.sleep(self._poll_seconds)
            self._poll_seconds = min(self._poll_seconds * _POLL_GROWTH, _LONGEST_POLL_SECONDS)
            for (payload,) in await self._connection.fetch(_TAKE_HINTS, self._server()):
                self._poll_seconds = _SHORTEST_POLL_SECONDS
                self._deliver(payload)

    def _on_notification(self, _connection: object, _pid: int, _on: str, payload: object) -> None:
        self._deliver(str(payload))

    def _deliver(self, payload: str) -> None:
        with contextlib.suppress(msgspec.DecodeError):
            self._on_hint(msgspec.json.decode(payload, type=Hint))
