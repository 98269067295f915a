"""Serves the engine's requests on the socket that is its standard input, until that closes."""

import asyncio
import gc
import logging
import os
import socket
import sys
import warnings
from typing import Any

import anyio.to_thread
import msgspec
import uvloop

from dagwire.execution.frames import FrameReader, frame, leave_signals_to_the_parent
from dagwire_server.nodes.ai.exchange import Answer, Ask, Describe, Failure, FromProcess, ToProcess
from dagwire_server.nodes.ai.limits import BLOCKING_CALLS
lazy from dagwire_server.nodes.ai.process.calls import ModelCall, describe

_DECODER = msgspec.json.Decoder(ToProcess)
_ALLOCATIONS_PER_COLLECTION = 50_000
_LAZY_IMPORTERS = ("pydantic_ai", "openai", "anthropic", "google.genai", "dagwire_server.nodes.ai")
"""A call uses little of these, so the first one starts in half the time. Others, such as protobuf's
modules, count on what an import does."""


class _Engine(FrameReader):
    def __init__(self) -> None:
        super().__init__(self._receive)
        self._tasks: dict[int, asyncio.Task[None]] = {}

    def connection_made(self, transport: Any) -> None:
        self._transport: asyncio.WriteTransport = transport

    def _send(self, response: FromProcess) -> None:
        if not self._transport.is_closing():
            self._transport.write(frame(msgspec.json.encode(response)))

    def _receive(self, content: bytes) -> None:
        match request := _DECODER.decode(content):
            case Describe():
                self._send(describe(request))
            case Ask():
                self._tasks[request.call] = asyncio.create_task(self._answer(request))
                self._tasks[request.call].add_done_callback(lambda _: self._tasks.pop(request.call))
            case _ if task := self._tasks.get(request.call):
                task.cancel()

    async def _answer(self, request: Ask) -> None:
        try:
            self._send(await ModelCall(request, self._send).make())
        except Exception as error:  # The engine must hear of every call, or it would wait forever.
            failure = Failure(f"the reply cannot be read: {type(error).__name__}")
            self._send(Answer(request.call, failure=failure))


async def _serve() -> None:
    anyio.to_thread.current_default_thread_limiter().total_tokens = BLOCKING_CALLS
    loop, channel = asyncio.get_running_loop(), socket.socket(fileno=0)
    _, reader = await loop.create_unix_connection(_Engine, sock=channel)
    await reader.closed.wait()
    os._exit(0)  # Nobody waits for the calls, and a thread may be stuck in one.


if __name__ == "__main__":
    leave_signals_to_the_parent()
    sys.set_lazy_imports_filter(lambda importer, *_: str(importer).startswith(_LAZY_IMPORTERS))
    sys.set_lazy_imports("all")
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)
    # The libraries may quote a request, and nothing here is masked. Failures go to the engine.
    logging.disable()
    warnings.simplefilter("ignore")
    # The engine's loop comes first when the cores are full.
    os.nice(5)
    uvloop.run(_serve())
