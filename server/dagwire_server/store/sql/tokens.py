"""Tokens and namespaces."""

from dagwire_server.base.errors import NotFoundError, WrongStateError
from dagwire_server.base.values import quote
from dagwire_server.store.database import TokenRecord
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.sql.dialect import Dialect, Steps, change
from dagwire_server.store.sql.idempotency import once

_ADD_NAMESPACE = "INSERT INTO ns.namespaces (name) VALUES ($1) ON CONFLICT DO NOTHING"
_ADD_TOKEN = """
    INSERT INTO ns.tokens (namespace, name, roles, hash, time) VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT DO NOTHING
"""
_DELETE_TOKEN = "DELETE FROM ns.tokens WHERE namespace = $1 AND name = $2"
_TOKENS = "SELECT namespace, name, roles, hash, time FROM ns.tokens ORDER BY namespace, name"


class SqlTokenStore:
    def __init__(self, sql: Dialect) -> None:
        self._sql = sql

    async def save_token(
        self, token: TokenRecord, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord:
        def save() -> Steps[None]:
            yield from change(_ADD_NAMESPACE, token.namespace)
            if not (yield from change(_ADD_TOKEN, *token)):
                raise WrongStateError(f"there is already a token {quote(token.name)}")

        return await once(self._sql, idempotency, save())

    async def delete_token(
        self, namespace: str, name: str, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord:
        def delete() -> Steps[None]:
            if not (yield from change(_DELETE_TOKEN, namespace, name)):
                raise NotFoundError(f"there is no token {quote(name)}")

        return await once(self._sql, idempotency, delete())

    async def list_tokens(self) -> list[TokenRecord]:
        return [TokenRecord(*row) for row in await self._sql.rows(_TOKENS)]

    async def list_namespaces(self) -> list[str]:
        rows = await self._sql.rows("SELECT name FROM ns.namespaces ORDER BY name")
        return [name for (name,) in rows]
