"""The tokens that are in force, kept in memory and in step with the database."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from dagwire.v1.access_pb2 import ROLE_ADMIN, Token
from dagwire_server.api.auth.revocation import Revocation
from dagwire_server.api.auth.roles import ROLES
from dagwire_server.api.auth.secrets import NAMED_SECRET, hash_of
from dagwire_server.base.errors import UnauthenticatedError, UnavailableError
from dagwire_server.runtime.clock import nap
from dagwire_server.store.database import DEFAULT_NAMESPACE, TokenRecord, TokenStore
from dagwire_server.store.errors import StoreError

logger = logging.getLogger(__name__)

_POLL_SECONDS = 1
"""How long a token that another replica has revoked may go on working."""
_PAUSE_SECONDS = 0.05
"""The least time between two reads of the database, however many unknown tokens arrive."""
_READ_SECONDS = 5


@dataclass(frozen=True, slots=True)
class CachedToken:
    token: Token
    revocation: Revocation | None
    """The server's own token cannot be revoked."""
    methods: dict[str, Callable[[Any], Any]] = field(default_factory=dict)
    """The methods that this token has been allowed to call, by RPC."""


class TokenCache:
    def __init__(self, token_store: TokenStore, own_secret: str) -> None:
        self.token_store = token_store
        self.records: list[TokenRecord] = []
        own = CachedToken(Token(namespace=DEFAULT_NAMESPACE, roles=[ROLE_ADMIN]), None)
        # Tokens are found by hash, so a look-up's duration says nothing about a secret.
        self._by_hash = {hash_of(own_secret): own}
        self._wanted = asyncio.Event()
        self._next_reading: asyncio.Future[bool] = asyncio.Future()
        """Gives whether it succeeded."""

    async def find(self, secret: str) -> CachedToken:
        digest = hash_of(secret)
        if digest not in self._by_hash and NAMED_SECRET.fullmatch(secret):
            await self.refresh()  # Another replica may have made it a moment ago.
        if cached := self._by_hash.get(digest):
            return cached
        raise UnauthenticatedError(
            "the token is missing, wrong or revoked: send `authorization: Bearer TOKEN`"
        )

    async def refresh(self) -> None:
        """Wait for a reading that begins after this call. All who wait share it."""
        self._wanted.set()
        if not await asyncio.shield(self._next_reading):
            raise UnavailableError("the store is failing, and the tokens cannot be read")

    async def _read(self) -> None:
        self.records = await self.token_store.list_tokens()
        current = {record.hash: record for record in self.records}
        for digest in self._by_hash.keys() - current.keys():
            if revocation := self._by_hash[digest].revocation:
                del self._by_hash[digest]
                revocation.revoke()
        for digest in current.keys() - self._by_hash.keys():
            self._by_hash[digest] = CachedToken(describe(current[digest]), Revocation())

    async def follow_forever(self) -> None:
        """While the database fails, the last reading holds."""
        works = True
        while True:
            await nap(self._wanted, _POLL_SECONDS)
            reading, self._next_reading = self._next_reading, asyncio.Future()
            try:
                async with asyncio.timeout(_READ_SECONDS):
                    await self._read()
                works = True
            except (StoreError, TimeoutError) as error:
                if works:
                    logger.warning("cannot read the tokens", extra={"error": repr(error)})
                works = False
            reading.set_result(works)
            await asyncio.sleep(_PAUSE_SECONDS)


def describe(record: TokenRecord) -> Token:
    return Token(
        name=record.name,
        namespace=record.namespace,
        roles=[role for role in ROLES if record.roles >> role & 1],
        create_unix_micros=record.time,
    )
