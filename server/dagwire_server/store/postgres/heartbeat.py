"""Keeps a server alive in the eyes of the others, with one row for all of its namespaces.

It beats on a thread and a connection of its own, so a busy event loop loses no lease. It stops when
the loop has been stuck for several leases, so that the others take the runs.
"""

import asyncio
import contextlib
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from dagwire_server.store.cluster import LONGEST_BEAT_SECONDS, STUCK_LEASES, beat_seconds
from dagwire_server.store.errors import StoreError
from dagwire_server.store.postgres.connection import Endpoint
from dagwire_server.store.postgres.dialect import PostgresDialect
from dagwire_server.store.postgres.pool import ConnectionPool
from dagwire_server.store.postgres.schemas import SHARED_SCHEMA

logger = logging.getLogger(__name__)

_CLOSING_SECONDS = 1

_NOTE_RECOVERY = "INSERT INTO ns.recovery DEFAULT VALUES ON CONFLICT DO NOTHING"
_REGISTER = f"""
    WITH recovered AS ({_NOTE_RECOVERY})
    INSERT INTO ns.servers (duration, polls) VALUES ($1, $2) RETURNING server
"""
# No server is given up until the database has answered this one for a whole lease.
_BEAT = f"""
    WITH recovered AS ({_NOTE_RECOVERY}),
    renewal AS (
        UPDATE ns.servers SET renewed = clock_timestamp(), steady = CASE
            WHEN clock_timestamp() - renewed > duration / 2 THEN clock_timestamp() ELSE steady END
        WHERE server = $1 RETURNING server, steady
    ),
    ended AS (
        DELETE FROM ns.servers WHERE server = ANY(ARRAY(
            SELECT server FROM ns.servers WHERE server != (SELECT server FROM renewal)
                AND now() - duration > greatest(
                    renewed, pg_postmaster_start_time(), (SELECT steady FROM renewal),
                    coalesce((SELECT time FROM ns.recovery), now()))
            FOR UPDATE SKIP LOCKED))
        RETURNING server
    ),
    undeliverable AS (
        DELETE FROM ns.hints WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM ns.hints WHERE server NOT IN (SELECT server FROM ns.servers)
            FOR UPDATE SKIP LOCKED))
    )
    SELECT server FROM ns.servers WHERE EXISTS (TABLE renewal) AND server NOT IN (TABLE ended)
"""
_LEAVE = "DELETE FROM ns.servers WHERE server = $1"


@dataclass(slots=True)
class Registration:
    """A server's row. The leases of its namespaces end with it."""

    server: int = 0
    seconds: float = 0
    safe_until: float = 0
    """Before this time on the monotonic clock, no other server can have deleted the row."""

    @property
    def is_sure(self) -> bool:
        return time.monotonic() < self.safe_until


class Heartbeat:
    def __init__(
        self, endpoint: Endpoint, pool: ConnectionPool, on_beat: Callable[[bool], None]
    ) -> None:
        """`on_beat` is called on the caller's loop, with whether every namespace is concerned:
        a server has gone, or the database has begun or ceased to fail.
        """
        self.registration = Registration()
        self._endpoint = endpoint
        self._sql = PostgresDialect(pool, SHARED_SCHEMA)
        self._on_beat = on_beat
        self._turn = asyncio.Lock()
        self._last_progress = 0.0
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()

    async def register(self, lease_ms: int) -> Registration:
        """Gives the present registration, or a new one if that has ended."""
        async with self._turn:
            self.note_progress()
            if not (self.registration.server and await _beat(self._sql, self.registration)):
                asked, duration = time.monotonic(), timedelta(milliseconds=lease_ms)
                ((server,),) = await self._sql.rows(_REGISTER, duration, self._endpoint.is_pooled)
                self.registration = Registration(server, lease_ms / 1000, asked + lease_ms / 1000)
            if not self._thread:
                self._thread = threading.Thread(
                    target=asyncio.run,
                    args=(self._beat_until_closed(asyncio.get_running_loop()),),
                    name="heartbeat",
                    daemon=True,
                )
                self._thread.start()
            return self.registration

    async def confirm(self, registration: Registration) -> bool:
        """Whether it still holds. If that is in doubt, it does not wait for the next beat."""
        async with self._turn:
            return registration.is_sure or bool(await _beat(self._sql, registration))

    def note_progress(self) -> None:
        """The event loop runs, and can reach the database."""
        self._last_progress = time.monotonic()

    async def close(self) -> None:
        self._closed.set()
        if self._thread:
            with contextlib.suppress(StoreError, TimeoutError):  # The row then runs out.
                async with asyncio.timeout(_CLOSING_SECONDS):
                    await self._sql.rows(_LEAVE, self.registration.server)
            await asyncio.to_thread(self._thread.join, _CLOSING_SECONDS)

    async def _beat_until_closed(self, owner: asyncio.AbstractEventLoop) -> None:
        with contextlib.closing(ConnectionPool(self._endpoint)) as pool:
            sql = PostgresDialect(pool, SHARED_SCHEMA)
            servers: set[int] = {self.registration.server}
            # Nothing else runs on this thread's loop, so it may block.
            while not self._closed.wait(self._pause_seconds()):
                before, servers = servers, await self._beat_unless_stuck(sql, bool(servers))
                concerns_all = bool(before - servers or (servers and not before))
                with contextlib.suppress(RuntimeError):  # The owner's loop has closed.
                    owner.call_soon_threadsafe(self._on_beat, concerns_all)

    def _pause_seconds(self) -> float:
        return beat_seconds(self.registration.seconds)

    async def _beat_unless_stuck(self, sql: PostgresDialect, was_beating: bool) -> set[int]:
        registration = self.registration
        if (stuck := time.monotonic() - self._last_progress) > STUCK_LEASES * registration.seconds:
            if was_beating:
                logger.error("stuck: letting the lease run out", extra={"seconds": round(stuck)})
            return set()
        try:
            async with asyncio.timeout(max(registration.seconds, LONGEST_BEAT_SECONDS)):
                return await _beat(sql, registration)
        except StoreError, TimeoutError:
            return set()


async def _beat(sql: PostgresDialect, registration: Registration) -> set[int]:
    """Gives the servers that are alive, or none if this one is not."""
    asked = time.monotonic()
    servers = {server for (server,) in await sql.rows(_BEAT, registration.server)}
    registration.safe_until = asked + registration.seconds if servers else 0
    return servers
