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
from dagwire_server.runtime.runs.idempotency import check_same, fingerprint, receipt_for
from dagwire_server.store.database import NAMESPACE, NAMESPACE_RULE, TokenRecord
from dagwire_server.store.idempotency import IdempotencyRecord

logger = logging.getLogger(__name__)

_TOKENS_PER_NAMESPACE = 1000
"""Every replica reads all tokens again and again."""


class TokenCalls:
    def __init__(
        self, grants: TokenCache, namespaces: EngineProvider, caller: pb.Token, secret: str
    ) -> None:
        self._grants = grants
        self._namespaces = namespaces
        self._caller = caller
        self._secret = secret

    async def get_caller(self, _: pb.GetCallerRequest) -> pb.GetCallerResponse:
        return pb.GetCallerResponse(token=self._caller)

    async def create_token(self, request: pb.CreateTokenRequest) -> pb.CreateTokenResponse:
        namespace, name = self._namespace(request.token.namespace), _name(request.token.name)
        roles = _roles(request.token)
        receipt = self._receipt(request, ("create", namespace, name, roles))
        others = (each for each in self._grants.records if each.name != name)
        if sum(each.namespace == namespace for each in others) >= _TOKENS_PER_NAMESPACE:
            raise WrongStateError(f"a namespace has at most {_TOKENS_PER_NAMESPACE:,} tokens")
        try:
            # First, since a namespace that is stored but cannot be opened would stop a restart.
            await self._namespaces.engine(namespace)
        except StartupError as error:
            raise WrongStateError(str(error)) from None

        seed = request.request_id or new_token()

        def secret_at(time: int) -> str:
            """The same caller can work it out again for a resend, and the database cannot."""
            return derive_secret(self._secret, fingerprint(("secret", seed, namespace, name, time)))

        now = clock.now()
        draft = TokenRecord(namespace, name, roles, hash_of(secret_at(now)), now)
        _check_same(await self._grants.token_store.save_token(draft, receipt), receipt, request)
        await self._grants.refresh()
        for record in self._grants.records:
            if record[:2] == draft[:2] and record.hash == hash_of(secret := secret_at(record.time)):
                token = describe(record)
                if record == draft:
                    self._log("made a token", namespace, name, roles=[*map(role_name, token.roles)])
                return pb.CreateTokenResponse(token=token, secret=secret)
        raise WrongStateError(f"the token {quote(name)} was made, and has since been revoked")

    async def list_tokens(self, request: pb.ListTokensRequest) -> pb.ListTokensResponse:
        await self._grants.refresh()
        after = tuple(request.page_token.split("/", 1))
        records = sorted(
            each for each in self._grants.records if each[:2] > after and self._manages(each[0])
        )
        response = pb.ListTokensResponse()
        if fill_page(map(describe, records), partial(append_to, response.tokens), "", PAGE_ITEMS):
            last = response.tokens[-1]
            response.next_page_token = f"{last.namespace}/{last.name}"
        return response

    async def delete_token(self, request: pb.DeleteTokenRequest) -> pb.DeleteTokenResponse:
        namespace, name = self._namespace(request.namespace), _name(request.name)
        receipt = self._receipt(request, ("delete", namespace, name))
        holder = await self._grants.token_store.delete_token(namespace, name, receipt)
        _check_same(holder, receipt, request)
        self._log("revoked a token", namespace, name)
        await self._grants.refresh()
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

    def _receipt(self, request: fields.Mutation, content: object) -> IdempotencyRecord:
        """All namespaces share the keyring's receipts, so each caller's ids are made its own."""
        given = fields.request_id(request)
        private = given and derive_secret(self._secret, fingerprint(("receipt", given)))
        return receipt_for(private, content)

    def _log(self, event: str, namespace: str, name: str, **details: object) -> None:
        who = {"namespace": namespace, "token": name, "by": self._caller.name}
        logger.info(event, extra={**who, **details})


def _check_same(
    holder: IdempotencyRecord, receipt: IdempotencyRecord, request: fields.Mutation
) -> None:
    check_same(holder, receipt._replace(request_id=request.request_id))


def _name(name: str) -> str:
    """The empty name is that of the server's own token, which may answer in anybody's."""
    if name != name.strip():
        raise InvalidRequestError("name cannot begin or end with a space")
    return fields.name(fields.required(name, "name"), "name")


def _roles(token: pb.Token) -> int:
    if not token.roles or any(role not in ROLES for role in token.roles):
        raise InvalidRequestError(f"roles takes one or more of: {', '.join(map(role_name, ROLES))}")
    return sum(1 << role for role in set(token.roles))
