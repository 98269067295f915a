"""The bearer token: where it comes from, and the guard that asks for it."""

import hmac
import os
import re
import secrets
import tempfile
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeAlias

import grpc

from dagwire import local
from dagwire_server.api.status import Context, abort
from dagwire_server.errors import StartupError, UnauthenticatedError

_Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any]"

_HEALTH = "/grpc.health.v1.Health/"


def new_token() -> str:
    return secrets.token_urlsafe(32)


def resolve_token(given: str) -> str:
    """The operator's token, or else the one in the user's token file."""
    path = local.token_file()
    try:
        if not given and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # Owner-only from its first moment, and whole before another server can see it.
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
                draft.write(new_token())
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)
    except FileExistsError:
        pass
    except OSError as error:
        raise StartupError(f"cannot write {path}: {error.strerror}; set DAGWIRE_TOKEN") from None
    try:
        token = (given or path.read_text(encoding="utf-8-sig", errors="replace")).strip()
    except OSError as error:
        raise StartupError(f"cannot read {path}: {error.strerror}; set DAGWIRE_TOKEN") from None
    if not re.fullmatch(r"[!-~]+", token):
        source = "DAGWIRE_TOKEN" if given else path
        raise StartupError(f"the token in {source} must be printable ASCII, without spaces")
    return token


class TokenGuard(grpc.aio.ServerInterceptor):
    """Stands before every service, so a new method cannot be left open."""

    def __init__(self, token: str) -> None:
        self._token = token.encode()
        self._refusal: _Handler = grpc.stream_stream_rpc_method_handler(_refuse)

    async def intercept_service(
        self, continuation: Callable[[Any], Awaitable["_Handler | None"]], call: Any
    ) -> "_Handler | None":
        if self._has_token(call.invocation_metadata) or call.method.startswith(_HEALTH):
            return await continuation(call)
        return self._refusal

    def _has_token(self, metadata: Iterable[tuple[str, str]]) -> bool:
        for key, value in metadata:
            if key == "authorization":
                scheme, _, token = value.partition(" ")
                return scheme.lower() == "bearer" and hmac.compare_digest(
                    token.encode(), self._token
                )
        return False


async def _refuse(_requests: object, context: Context) -> None:
    message = "the token is missing or wrong: send the metadata `authorization: Bearer TOKEN`"
    await abort(context, UnauthenticatedError(message))
