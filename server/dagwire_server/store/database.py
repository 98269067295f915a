"""A database as a whole: a separate store for each namespace, and the tokens that lead to them."""

import re
from typing import NamedTuple, Protocol

from dagwire_server.store.blobs.locations import namespace_location
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.log import Store

DEFAULT_NAMESPACE = "default"
# A "-" is never doubled or at an end, so "__" can end the name in an environment variable.
NAMESPACE = re.compile(r"(?=.{1,40}\Z)[a-z0-9]+(-[a-z0-9]+)*")
NAMESPACE_RULE = 'up to 40 lower-case letters and digits, with single "-" between them'


class TokenRecord(NamedTuple):
    namespace: str
    name: str
    roles: int
    """Bit n is the dagwire.v1.Role of that number."""
    hash: bytes
    time: int


class TokenStore(Protocol):
    """Changes take and give idempotency records as a MetadataStore's do."""

    async def save_token(
        self, token: TokenRecord, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord:
        """Its namespace exists from then on. Raises WrongStateError if its name is taken."""

    async def delete_token(
        self, namespace: str, name: str, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord:
        """Raises NotFoundError."""

    async def list_tokens(self) -> list[TokenRecord]:
        """By namespace and name."""

    async def list_namespaces(self) -> list[str]:
        """Those that have ever had a token."""


class Database(Protocol):
    @property
    def token_store(self) -> TokenStore: ...

    async def store(self, namespace: str) -> Store:
        """Makes it if it is new. Ask once for each. Raises StartupError and StoreError.

        Namespaces share no table, so no query can forget to keep them apart.
        """

    async def close(self) -> None: ...


class DatabaseWithBlobs:
    """Gives each namespace its own location for blobs, below the operator's if there is one."""

    def __init__(self, database: Database, root: str) -> None:
        self.token_store = database.token_store
        self._database = database
        self._root = root
        self._stores: dict[str, Store] = {}

    async def store(self, namespace: str) -> Store:
        if namespace not in self._stores:
            self._stores[namespace] = await self._database.store(namespace)
        store = self._stores[namespace]
        await store.keep_blobs_in(namespace_location(self._root, namespace))
        return store

    async def close(self) -> None:
        await self._database.close()
