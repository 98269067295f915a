"""Messages and hints between replicas. Neither waits for a disk, and a crash loses both."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

import msgspec
from nacl.public import PrivateKey, PublicKey, SealedBox

from dagwire_server.store.cluster import NEW_MESSAGES, POLL, PeerMessage
from dagwire_server.store.errors import StoreError
from dagwire_server.store.postgres.dialect import PostgresDialect
from dagwire_server.store.postgres.listener import POST_HINTS, Hint

_BATCHES_PER_RECEIVE = 256
_HINT_PAUSE_SECONDS = 0.005
"""Hints that follow each other more closely than this are sent together."""
_HINT_RETRY_SECONDS = 0.5
_UNSENT_HINTS = 1000
"""While the database fails, more than this many are replaced by one that stands for all."""

_SEND = f"""
    WITH lease AS (SELECT FROM ns.leases WHERE replica = $2),
    sent AS (
        INSERT INTO ns.peer_messages (sender, addressee, sealed)
        SELECT $2, * FROM unnest($3::bigint[], $4::bytea[]) WHERE EXISTS (TABLE lease)
    ),
    {POST_HINTS}
    SELECT (TABLE notified) FROM lease
"""
_RECEIVE = f"""
    WITH taken AS (
        DELETE FROM ns.peer_messages WHERE addressee = $1 AND number = ANY(ARRAY(
            SELECT number FROM ns.peer_messages WHERE addressee = $1
            ORDER BY number LIMIT {_BATCHES_PER_RECEIVE}))
        RETURNING number, sender, sealed
    )
    SELECT sender, sealed FROM taken ORDER BY number
"""
_NOTIFY = f"WITH {POST_HINTS} TABLE notified"


class MessageTable:
    def __init__(self, sql: PostgresDialect, schema: str) -> None:
        self.public_keys: dict[int, bytes] = {}
        self._sql = sql
        self._schema = schema
        self.private_key = PrivateKey.generate()
        # Two calls at once would take two connections, and could overtake each other.
        self._sending, self._receiving = asyncio.Lock(), asyncio.Lock()
        self._hints: set[Hint] = set()
        self._hinting: asyncio.Task[None] | None = None

    async def send(self, sender: int, messages: Sequence[PeerMessage]) -> bool:
        """Whether the sender has its lease."""
        batches = defaultdict(list)
        for message in messages:
            batches[message.replica].append(message.body)
        async with self._sending:
            if not batches.keys() <= self.public_keys.keys():
                rows = await self._sql.rows("SELECT replica, public_key FROM ns.leases")
                self.public_keys = dict(rows)
            sealed = {
                addressee: SealedBox(PublicKey(key)).encrypt(msgspec.msgpack.encode(bodies))
                for addressee, bodies in batches.items()
                if (key := self.public_keys.get(addressee))
            }
            hints = [
                Hint(self._schema, NEW_MESSAGES, sender, addressee).payload()
                for addressee in sealed
            ]
            return bool(await self._sql.rows(_SEND, hints, sender, [*sealed], [*sealed.values()]))

    async def receive(self, addressee: int) -> tuple[list[PeerMessage], bool]:
        """With whether more may be waiting."""
        box = SealedBox(self.private_key)
        async with self._receiving:
            batches = await self._sql.rows(_RECEIVE, addressee)
        messages = [
            PeerMessage(sender, body)
            for sender, sealed in batches
            for body in msgspec.msgpack.decode(box.decrypt(sealed))
        ]
        return messages, len(batches) == _BATCHES_PER_RECEIVE

    def hint(self, sender: int, topic: str) -> None:
        self._hints.add(Hint(self._schema, topic, sender))
        if not self._hinting or self._hinting.done():
            self._hinting = asyncio.create_task(self._send_hints())

    async def close(self) -> None:
        """A replica's last hints tell the others that it has left, so they get a moment."""
        if self._hinting:
            await asyncio.wait([self._hinting], timeout=1)
            self._hinting.cancel()

    async def _send_hints(self) -> None:
        while self._hints:
            hints, self._hints = self._hints, set()
            try:
                await self._sql.rows(_NOTIFY, [hint.payload() for hint in hints])
                await asyncio.sleep(_HINT_PAUSE_SECONDS)
            except StoreError:
                # An idle namespace hardly polls, so a hint is not given up.
                self._hints |= hints
                if len(self._hints) > _UNSENT_HINTS:
                    self._hints = {Hint(self._schema, POLL)}
                await asyncio.sleep(_HINT_RETRY_SECONDS)
