"""Leases and the ownership of runs."""

from collections.abc import Callable, Sequence
from datetime import timedelta

from nacl.public import PrivateKey

from dagwire_server.base.errors import UnavailableError
from dagwire_server.store.cluster import NEW_MESSAGES, LeaseLostError, PeerMessage
from dagwire_server.store.log import RUN_FORMAT
from dagwire_server.store.postgres.dialect import PostgresDialect
from dagwire_server.store.postgres.listener import Hint
from dagwire_server.store.postgres.messages import PeerTransport
from dagwire_server.store.postgres.positions import raise_sequence, settled_position

_NOTE_RECOVERY = "INSERT INTO ns.recovery DEFAULT VALUES ON CONFLICT DO NOTHING"
_LEAVE = "DELETE FROM ns.leases WHERE replica = $1"
_JOIN = f"""
    WITH recovered AS ({_NOTE_RECOVERY}), left_behind AS ({_LEAVE})
    INSERT INTO ns.leases (duration, public_key, format) VALUES ($2, $3, {RUN_FORMAT})
    RETURNING replica
"""
# A lease that is locked has an append under way, and is ended by a later renewal.
_RENEW = f"""
    WITH recovered AS ({_NOTE_RECOVERY}),
    renewal AS (
        UPDATE ns.leases SET renewed = clock_timestamp(), notice = $2, steady = CASE
            WHEN clock_timestamp() - renewed > duration / 2 THEN clock_timestamp() ELSE steady END
        WHERE replica = $1 RETURNING replica, steady
    ),
    ended AS (
        DELETE FROM ns.leases WHERE replica = ANY(ARRAY(
            SELECT replica FROM ns.leases WHERE replica != (SELECT replica FROM renewal)
                AND now() - duration > greatest(
                    renewed, pg_postmaster_start_time(), (SELECT steady FROM renewal),
                    coalesce((SELECT time FROM ns.recovery), now()))
            FOR UPDATE SKIP LOCKED))
        RETURNING replica
    ),
    undeliverable AS (
        DELETE FROM ns.peer_messages WHERE ctid = ANY(ARRAY(
            SELECT ctid FROM ns.peer_messages
            WHERE addressee NOT IN (SELECT replica FROM ns.leases EXCEPT TABLE ended)
            FOR UPDATE SKIP LOCKED))
    )
    SELECT replica, notice, public_key FROM ns.leases
    WHERE EXISTS (TABLE renewal) AND replica NOT IN (TABLE ended)
"""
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
    def __init__(self, sql: PostgresDialect, schema: str) -> None:
        self.on_hint: Callable[[str], None] = lambda _: None
        self.replica: int = 0
        """The number of its latest lease."""
        self._sql = sql
        self._transport = PeerTransport(sql, schema)

    async def join(self, lease_ms: int) -> int:
        await raise_sequence(self._sql)
        duration, key = timedelta(milliseconds=lease_ms), PrivateKey.generate()
        rows = await self._sql.rows(_JOIN, self.replica, duration, bytes(key.public_key))
        self.replica, self._transport.private_key = int(rows[0][0]), key
        return self.replica

    async def renew(self, notice: bytes) -> dict[int, bytes]:
        mine = self.replica
        leases = await self._sql.rows(_RENEW, mine, notice)
        if not leases:
            raise lease_lost()
        self._transport.public_keys = {replica: key for replica, _, key in leases}
        return {replica: theirs for replica, theirs, _ in leases if replica != mine}

    async def leave(self) -> None:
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
        settled = await settled_position(self._sql)
        rows = await self._sql.rows(_CHANGES, after_position)
        return max(settled, after_position), {run_id for (run_id,) in rows}

    async def send(self, messages: Sequence[PeerMessage]) -> None:
        if not await self._transport.send(self.replica, messages):
            raise lease_lost()

    async def receive(self) -> list[PeerMessage]:
        messages, more = await self._transport.receive(self.replica)
        if more:
            self.on_hint(NEW_MESSAGES)
        return messages

    def hint(self, topic: str) -> None:
        self._transport.hint(self.replica, topic)

    def take_hint(self, hint: Hint) -> None:
        if hint.addressee == self.replica if hint.addressee else hint.sender != self.replica:
            self.on_hint(hint.topic)

    async def close(self) -> None:
        await self._transport.close()
