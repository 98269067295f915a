"""Which handler takes which request.

No response allows another origin, and the token is read only from the Authorization header, which
a browser never adds by itself. So no other site can act in a visitor's name.
"""

import contextlib
from collections.abc import Awaitable, Callable
from functools import partial
from http import HTTPStatus

import grpc

from dagwire_server.api.asgi import HttpError, Receive, Request, Response, Scope, Send
from dagwire_server.api.auth.caller import TRACEPARENT
from dagwire_server.api.buffers.transfers import DISCONNECT
from dagwire_server.api.execgo.routes import TASK_PREFIX, ExecGoRoutes
from dagwire_server.api.http.assets import read_assets, serve_asset
from dagwire_server.api.http.blobs import BLOB_PREFIX, BlobRoutes
from dagwire_server.api.http.buffering import counting_body, counting_response
from dagwire_server.api.http.connect import ENGINE, ConnectApplication, refusing
from dagwire_server.api.http.error_hints import explaining
from dagwire_server.api.rpc import status
from dagwire_server.api.rpc.service import Service
from dagwire_server.base.errors import RefusedError
from dagwire_server.base.limits import Limits

type _Handler = Callable[[Request], Awaitable[Response]]

_STATUSES = {
    grpc.StatusCode.UNAUTHENTICATED: HTTPStatus.UNAUTHORIZED,
    grpc.StatusCode.PERMISSION_DENIED: HTTPStatus.FORBIDDEN,
    grpc.StatusCode.NOT_FOUND: HTTPStatus.NOT_FOUND,
    grpc.StatusCode.RESOURCE_EXHAUSTED: HTTPStatus.TOO_MANY_REQUESTS,
    grpc.StatusCode.UNAVAILABLE: HTTPStatus.SERVICE_UNAVAILABLE,
    grpc.StatusCode.INTERNAL: HTTPStatus.INTERNAL_SERVER_ERROR,
}
"""Any other refusal is a bad request."""


class HttpRouter:
    def __init__(
        self, service: Service, limits: Limits, disconnect: Callable[[Scope], None]
    ) -> None:
        """`disconnect` breaks off a request's connection, with what it has yet to send."""
        self._service = service
        self._disconnect = disconnect
        self._connect = ConnectApplication(service, limits)
        execgo = ExecGoRoutes(service, limits)
        blobs = BlobRoutes(service, limits)
        self._routes: dict[str, dict[str, _Handler]] = {
            **{path: {"GET": partial(serve_asset, asset)} for path, asset in read_assets().items()},
            "/tasks": {"GET": execgo.get_all, "POST": execgo.submit},
            TASK_PREFIX: {"GET": execgo.get, "DELETE": execgo.delete},
            "/blobs": {"POST": blobs.upload},
            BLOB_PREFIX: {"GET": blobs.download},
            "/health": {"GET": execgo.health},
            "/metrics": {"GET": execgo.metrics},
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        DISCONNECT.set(disconnect := partial(self._disconnect, scope))
        send = counting_response(send, self._service.responses, disconnect)
        if scope["path"].startswith((self._connect.path, "/tasks")):
            with counting_body(receive, self._service.requests) as counted:
                await self._answer(scope, counted, send)
        else:
            await self._answer(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        TRACEPARENT.set(request.headers.get("traceparent", ""))
        if request.path.startswith(self._connect.path):
            await self._connect(scope, refusing(receive), explaining(send, request, ENGINE))
            return
        try:
            response = await self._handler(request)(request)
        except HttpError as error:
            response = error.response
        except Exception as error:
            response = _refusal(error).response
        # It is too late for a status, so a revoked token or a failing store breaks it off.
        with contextlib.suppress(RefusedError):
            await response.send(send)

    def _handler(self, request: Request) -> _Handler:
        path = next(filter(request.path.startswith, (TASK_PREFIX, BLOB_PREFIX)), request.path)
        if not (methods := self._routes.get(path)):
            raise HttpError(HTTPStatus.NOT_FOUND, f"there is nothing at {path}")
        if not (handler := methods.get("GET" if request.method == "HEAD" else request.method)):
            allowed = ", ".join(methods)
            raise HttpError(HTTPStatus.METHOD_NOT_ALLOWED, f"use one of: {allowed}", allow=allowed)
        return handler


def _refusal(error: Exception) -> HttpError:
    code, message, details = status.translate(error)
    headers = {"www-authenticate": "Bearer"} if code == grpc.StatusCode.UNAUTHENTICATED else {}
    for detail in details:
        if hasattr(detail, "retry_delay"):
            headers["retry-after"] = str(detail.retry_delay.seconds)
    return HttpError(_STATUSES.get(code, HTTPStatus.BAD_REQUEST), message, **headers)
