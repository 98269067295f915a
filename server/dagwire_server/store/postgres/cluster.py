"""Leases and the ownership of runs."""

from collections.abc import Callable, Sequence

from nacl.public import PrivateKey

from dagwire_server.base.errors import UnavailableError
from dagwire_server.store.cluster import NEW_MESSAGES, POLL, LeaseLostError, PeerMessage
from dagwire_server.store.log import RUN_FORMAT
from dagwire_server.store.postgres.dialect import PostgresDialect
from dagwire_server.store.postgres.heartbeat import Heartbeat, Registration
from dagwire_server.store.postgres.listener import Hint
from dagwire_server.store.postgres.messages import MessageTable
from dagwire_server.store.postgres.positions import Positions, raise_sequence
from dagwire_server.store.postgres.schemas import SHARED_SCHEMA

_LEAVE = "DELETE FROM ns.leases WHERE replica = $1"
_JOIN = f"""
    WITH left_behind AS ({_LEAVE})
    INSERT INTO ns.leases (server, public_key, format) VALUES ($2, $3, {RUN_FORMAT})
    RETURNING replica
"""
_IS_ALIVE = f"server IN (SELECT server FROM {SHARED_SCHEMA}.servers)"
# A lease that is locked has an append under way, and is ended by a later renewal.
_EXCHANGE_NOTICES = f"""
    WITH lease AS (SELECT FROM ns.leases WHERE replica = $1 AND {_IS_ALIVE}),
    published AS (UPDATE ns.leases SET notice = $2 WHERE replica = $1 AND notice != $2),
    ended AS (
        DELETE FROM ns.leases WHERE replica = ANY(ARRAY(
            SELECT replica FROM ns.leases WHERE replica != $1 AND NOT {_IS_ALIVE}
            FOR UPDATE SKIP LOCKED))
        RETURNING replica
    ),
    undeliverable AS (
        DELETE FROM ns.peer_messages WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM ns.peer_messages
            WHERE addressee NOT IN (SELECT replica FROM ns.leases EXCEPT TABLE ended)
            FOR UPDATE SKIP LOCKED))
    )
    SELECT replica, notice, public_key, {_IS_ALIVE} FROM ns.leases
    WHERE EXISTS (TABLE lease) AND replica NOT IN (TABLE ended)
"""
_NEXT_WAKE_TIME = "SELECT min(wake_time) FROM ns.runs WHERE wake_time > 0"
_HOLDER = "(SELECT replica FROM ns.leases WHERE replica = runs.owner AND runs.wake_time = 0)"
# If the owner changes while the update waits for the row, this snapshot may lack the new owner's
# lease. The update then does nothing, and the claim is made again.
_CLAIM = f"""
    WITH lease AS (SELECT FROM ns.leases WHERE replica = $2),
    seen AS (SELECT owner, format, {_HOLDER} AS holder FROM ns.runs WHERE run_id = $1),
    won AS (
        UPDATE ns.runs SET owner = $2, wake_time = 0
        WHERE run_id = $1 AND owner = (SELECT owner FROM seen) AND format <= $3
            AND {_HOLDER} IS NULL AND EXISTS (TABLE lease)
        RETURNING owner
    )
    SELECT EXISTS (TABLE lease), (SELECT format FROM seen),
        coalesce((TABLE won), (SELECT holder FROM seen))
"""
_CHANGES = "SELECT DISTINCT run_id FROM ns.log WHERE position > $1"


def lease_lost() -> LeaseLostError:
    return LeaseLostError("this replica has no lease")


class PostgresCluster:
    def __init__(self, sql: PostgresDialect, schema: str, heartbeat: Heartbeat) -> None:
        self.replica: int = 0
        """The number of its latest lease."""
        self.has_leases_to_end = False
        """Whether a lease was locked when its server had gone, so that it should renew again."""
        self._sql = sql
        self._heartbeat = heartbeat
        self._registration = Registration()
        self._on_hint: Callable[[str], None] = lambda _: None
        self.positions = Positions(sql)
        self._messages = MessageTable(sql, schema)

    @property
    def is_sure_of_lease(self) -> bool:
        return self._registration.is_sure

    async def join(self, lease_ms: int, on_hint: Callable[[str], None]) -> int:
        await raise_sequence(self._sql)
        registration, key = await self._heartbeat.register(lease_ms), PrivateKey.generate()
        rows = await self._sql.rows(_JOIN, self.replica, registration.server, bytes(key.public_key))
        self.replica, self._messages.private_key = int(rows[0][0]), key
        self._registration, self._on_hint = registration, on_hint
        return self.replica

    async def exchange_notices(self, notice: bytes) -> dict[int, bytes]:
        mine = self.replica
        is_alive = await self._heartbeat.confirm(self._registration)
        if not (is_alive and (leases := await self._sql.rows(_EXCHANGE_NOTICES, mine, notice))):
            raise lease_lost()
        self._heartbeat.note_progress()
        self.has_leases_to_end = not all(has_server for *_, has_server in leases)
        self._messages.public_keys = {replica: key for replica, _, key, _ in leases}
        return {replica: theirs for replica, theirs, *_ in leases if replica != mine}

    async def next_wake_time(self) -> int | None:
        time: int | None = (await self._sql.rows(_NEXT_WAKE_TIME))[0][0]
        return time

    async def leave(self) -> None:
        self._registration = Registration()
        await self._sql.rows(_LEAVE, self.replica)

    async def claim(self, run_id: str) -> int | None:
        while True:
            rows = await self._sql.rows(_CLAIM, run_id, self.replica, RUN_FORMAT)
            ((has_lease, run_format, owner),) = rows
            if not has_lease:
                raise lease_lost()
            if run_format is None:
                return None
            if owner:
                return int(owner)
            if run_format > RUN_FORMAT:
                raise UnavailableError("the run was written by a later Dagwire than this replica")

    async def changes(self, after_position: int) -> tuple[int, set[str]]:
        settled = await self.positions.settled()
        rows = await self._sql.rows(_CHANGES, after_position)
        return max(settled, after_position), {run_id for (run_id,) in rows}

    async def send(self, messages: Sequence[PeerMessage]) -> None:
        if not await self._messages.send(self.replica, messages):
            raise lease_lost()

    async def receive(self) -> list[PeerMessage]:
        messages, more = await self._messages.receive(self.replica)
        if more:
            self._on_hint(NEW_MESSAGES)
        return messages

    def hint(self, topic: str) -> None:
        self._messages.hint(self.replica, topic)

    def take_hint(self, hint: Hint) -> None:
        if hint.addressee == self.replica if hint.addressee else hint.sender != self.replica:
            self._on_hint(hint.topic)

    def prompt_poll(self) -> None:
        self._on_hint(POLL)

    async def close(self) -> None:
        await self._messages.close()
