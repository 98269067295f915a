"""Says what to do about a Connect call that the library refuses with a status alone."""

import difflib
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from google.protobuf.descriptor import ServiceDescriptor

from dagwire_server.api.asgi import Request, Send, json_response
from dagwire_server.base.values import quote

_CODES = {
    HTTPStatus.NOT_FOUND: "unimplemented",
    HTTPStatus.METHOD_NOT_ALLOWED: "invalid_argument",
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE: "invalid_argument",
}


def explaining(send: Send, request: Request, service: ServiceDescriptor) -> Send:
    replaced = False

    async def explain(message: Mapping[str, Any]) -> None:
        nonlocal replaced
        if message.get("status") in _CODES and b"content-type" not in dict(message["headers"]):
            replaced, status = True, HTTPStatus(message["status"])
            error = {"code": _CODES[status], "message": _advice(status, request, service)}
            headers = {name.decode(): value.decode() for name, value in message["headers"]}
            await json_response(status, error, **headers).send(send)
        elif not replaced:
            await send(message)

    return explain


def _advice(status: HTTPStatus, request: Request, service: ServiceDescriptor) -> str:
    name = request.path.removeprefix(f"/{service.full_name}/")
    if not (rpc := service.methods_by_name.get(name)):
        names = [method.name for method in service.methods]
        likely = difflib.get_close_matches(name, names) or names
        return f"there is no RPC {quote(name)}: try {', '.join(likely)}"
    kind = "application/connect+json" if rpc.server_streaming else "application/json"
    advice = f"send {name} as a POST with the header Content-Type: {kind}"
    if rpc.server_streaming:
        advice += ", and start the body with a zero byte and the JSON's length in four bytes"
    if status == HTTPStatus.METHOD_NOT_ALLOWED:
        return f"{request.method} is not allowed: {advice}"
    return f"the Content-Type is {quote(request.headers.get('content-type', ''))}: {advice}"
