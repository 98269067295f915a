"""The calls about tokens."""

import logging
from functools import partial

from dagwire.v1 import access_pb2 as pb
from dagwire_server.api.auth.roles import ROLES, role_name
from dagwire_server.api.auth.secrets import derive_secret, hash_of, new_token
from dagwire_server.api.auth.token_cache import TokenCache, describe
from dagwire_server.api.namespaces import EngineProvider
from dagwire_server.api.rpc import fields
from dagwire_server.api.rpc.paging import append_to, fill_page
from dagwire_server.base.errors import (
    InvalidRequestError,
    NotPermittedError,
    StartupError,
    WrongStateError,
)
from dagwire_server.base.limits import PAGE_ITEMS
from dagwire_server.base.values import quote
from dagwire_server.runtime import clock
from dagwire_server.runtime.runs.idempotency import check_same, fingerprint, idempotency_record
from dagwire_server.store.database import NAMESPACE, NAMESPACE_RULE, TokenRecord
from dagwire_server.store.idempotency import IdempotencyRecord

logger = logging.getLogger(__name__)

_TOKENS_PER_NAMESPACE = 1000
"""The number is limited because every replica polls all tokens."""


class TokenCalls:
    def __init__(
        self, token_cache: TokenCache, namespaces: EngineProvider, caller: pb.Token, secret: str
    ) -> None:
        self._token_cache = token_cache
        self._namespaces = namespaces
        self._caller = caller
        self._secret = secret

    async def get_caller(self, _: pb.GetCallerRequest) -> pb.GetCallerResponse:
        return pb.GetCallerResponse(token=self._caller)

    async def create_token(self, request: pb.CreateTokenRequest) -> pb.CreateTokenResponse:
        namespace, name = self._namespace(request.token.namespace), _name(request.token.name)
        roles = _roles(request.token)
        idempotency = self._idempotency(request, ("create", namespace, name, roles))
        others = (each for each in self._token_cache.records if each.name != name)
        if sum(each.namespace == namespace for each in others) >= _TOKENS_PER_NAMESPACE:
            raise WrongStateError(f"a namespace has at most {_TOKENS_PER_NAMESPACE:,} tokens")
        try:
            # It is opened first, since a stored namespace that cannot open would stop a restart.
            await self._namespaces.engine(namespace)
        except StartupError as error:
            raise WrongStateError(str(error)) from None

        seed = request.request_id or new_token()

        def secret_at(time: int) -> str:
            """A resend derives the same secret, which the database alone cannot give."""
            return derive_secret(self._secret, fingerprint(("secret", seed, namespace, name, time)))

        now = clock.now()
        draft = TokenRecord(namespace, name, roles, hash_of(secret_at(now)), now)
        _check_same(
            await self._token_cache.token_store.save_token(draft, idempotency), idempotency, request
        )
        await self._token_cache.refresh()
        for record in self._token_cache.records:
            if record[:2] == draft[:2] and record.hash == hash_of(secret := secret_at(record.time)):
                token = describe(record)
                if record == draft:
                    self._log("made a token", namespace, name, roles=[*map(role_name, token.roles)])
                return pb.CreateTokenResponse(token=token, secret=secret)
        raise WrongStateError(f"the token {quote(name)} was made, and has since been revoked")

    async def list_tokens(self, request: pb.ListTokensRequest) -> pb.ListTokensResponse:
        await self._token_cache.refresh()
        after = tuple(request.page_token.split("/", 1))
        records = sorted(
            each
            for each in self._token_cache.records
            if each[:2] > after and self._manages(each[0])
        )
        response = pb.ListTokensResponse()
        if fill_page(map(describe, records), partial(append_to, response.tokens), "", PAGE_ITEMS):
            last = response.tokens[-1]
            response.next_page_token = f"{last.namespace}/{last.name}"
        return response

    async def delete_token(self, request: pb.DeleteTokenRequest) -> pb.DeleteTokenResponse:
        namespace, name = self._namespace(request.namespace), _name(request.name)
        idempotency = self._idempotency(request, ("delete", namespace, name))
        holder = await self._token_cache.token_store.delete_token(namespace, name, idempotency)
        _check_same(holder, idempotency, request)
        self._log("revoked a token", namespace, name)
        await self._token_cache.refresh()
        return pb.DeleteTokenResponse()

    def _manages(self, namespace: str) -> bool:
        return not self._caller.name or namespace == self._caller.namespace

    def _namespace(self, given: str) -> str:
        namespace = given or self._caller.namespace
        if not NAMESPACE.fullmatch(namespace):
            raise InvalidRequestError(f"namespace has {NAMESPACE_RULE}, unlike {quote(namespace)}")
        if not self._manages(namespace):
            raise NotPermittedError("only the server's own token manages other namespaces")
        return namespace

    def _idempotency(self, request: fields.Mutation, content: object) -> IdempotencyRecord:
        """All namespaces share the token store's request ids, so each id is tied to its caller."""
        given = fields.request_id(request)
        private = given and derive_secret(self._secret, fingerprint(("receipt", given)))
        return idempotency_record(private, content)

    def _log(self, event: str, namespace: str, name: str, **details: object) -> None:
        who = {"namespace": namespace, "token": name, "by": self._caller.name}
        logger.info(event, extra={**who, **details})


def _check_same(
    holder: IdempotencyRecord, idempotency: IdempotencyRecord, request: fields.Mutation
) -> None:
    check_same(holder, idempotency._replace(request_id=request.request_id))


def _name(name: str) -> str:
    """The empty name is refused: it is that of the server's token, which may answer for anyone."""
    if name != name.strip():
        raise InvalidRequestError("name cannot begin or end with a space")
    return fields.name(fields.required(name, "name"), "name")


def _roles(token: pb.Token) -> int:
    if not token.roles or any(role not in ROLES for role in token.roles):
        raise InvalidRequestError(f"roles takes one or more of: {', '.join(map(role_name, ROLES))}")
    return sum(1 << role for role in set(token.roles))
