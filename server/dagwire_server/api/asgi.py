"""Requests and responses, for the routes that are not Connect's."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

from dagwire_server.base.values import encode

type Scope = Mapping[str, Any]
type Receive = Callable[[], Awaitable[Mapping[str, Any]]]
type Send = Callable[[Mapping[str, Any]], Awaitable[None]]

JSON_HEADERS = {"content-type": "application/json", "cache-control": "no-store"}


class HttpError(Exception):
    """A refusal that has no counterpart in gRPC."""

    def __init__(self, status: HTTPStatus, message: str, **headers: str) -> None:
        super().__init__(message)
        self.response = json_response(status, {"error": message}, **headers)


class Request:
    def __init__(self, scope: Scope, receive: Receive) -> None:
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.query = dict(parse_qsl(scope["query_string"].decode("latin-1")))
        self.headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        self.authorization = self.headers.get("authorization", "")
        self._receive = receive

    async def read(self, limit: int) -> bytearray:
        body = bytearray()
        async for chunk in self.chunks():
            body += chunk
            if len(body) > limit:
                too_large = f"the body is over the limit of {limit:,} bytes"
                raise HttpError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, too_large)
        return body

    async def chunks(self) -> AsyncIterator[bytes]:
        while True:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise HttpError(HTTPStatus.BAD_REQUEST, "the body was cut off")
            yield message["body"]
            if not message["more_body"]:
                return

    async def wait_for_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass


@dataclass(frozen=True, slots=True)
class Response:
    status: HTTPStatus
    body: bytes | AsyncIterator[bytes] = b""
    headers: Mapping[str, str] = field(default_factory=dict)

    async def send(self, send: Send) -> None:
        headers = [(name.encode(), value.encode()) for name, value in self.headers.items()]
        if isinstance(self.body, bytes) and self.body:
            headers.append((b"content-length", b"%d" % len(self.body)))
        await send({"type": "http.response.start", "status": self.status, "headers": headers})
        if isinstance(self.body, bytes):
            await send({"type": "http.response.body", "body": self.body})
            return
        async for chunk in self.body:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


def json_response(status: HTTPStatus, value: object, **headers: str) -> Response:
    return Response(status, encode(value) + b"\n", JSON_HEADERS | headers)
