"""Counts HTTP bodies against the server's memory, as they arrive and until they have left."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from dagwire_server.api.asgi import Receive, Send
from dagwire_server.api.buffers.requests import RequestBuffers
from dagwire_server.api.buffers.responses import UNCOUNTED_BYTES, ResponseBuffers
from dagwire_server.base.errors import OverloadedError

_NOTHING = {"type": "http.response.body", "more_body": True}


@contextlib.contextmanager
def counting_body(receive: Receive, requests: RequestBuffers) -> Iterator[Receive]:
    """For a body that is gathered whole. Receiving it may raise OverloadedError."""
    with contextlib.ExitStack() as arriving:
        add = arriving.enter_context(requests.queueing())

        async def counted() -> Mapping[str, Any]:
            message = await receive()
            if message.get("more_body"):
                add(len(message["body"]))
            else:
                arriving.close()
            return message

        yield counted


def counting_response(
    send: Send, responses: ResponseBuffers, disconnect: Callable[[], None]
) -> Send:
    async def write(body: bytes) -> None:
        await send({**_NOTHING, "body": body})
        await send(_NOTHING)  # uvicorn waits for its buffer to drain before a write, not after.

    async def counted(message: Mapping[str, Any]) -> None:
        if len(body := message.get("body", b"")) > UNCOUNTED_BYTES:
            try:
                await responses.send(len(body), lambda: write(body), disconnect)
            except OverloadedError:
                disconnect()  # It is too late for a status.
                await asyncio.sleep(0)
            message = {**message, "body": b""}
        await send(message)

    return counted
