"""An MCP server as a child process.

The SDK's own transport would fork the whole server, and leave the child running after a crash.
This one starts it as `shell` starts a command.
"""

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from dagwire_server.base.limits import MCP_EXIT_SECONDS, Limits
from dagwire_server.base.values import quote, shorten
from dagwire_server.nodes.process.shell import STDERR_TAIL_LINES
from dagwire_server.nodes.process.supervisor import LINGER_SECONDS, Launch, Supervisor
from dagwire_server.nodes.services_file import McpServer, as_texts

logger = logging.getLogger(__name__)


class StdioServer:
    def __init__(self, name: str, server: McpServer, limits: Limits) -> None:
        self.gone = False
        """The process has ended, or its output has."""
        self.overflow = ""
        """If it is gone because it sent too much: the message for that."""
        self.last_words: deque[str] = deque(maxlen=STDERR_TAIL_LINES)
        self._name = name
        self._limit = limits.value_bytes
        self._launch = Launch(
            argv=[server.command, *server.args],
            folder=Path(server.dir),
            env=get_default_environment() | as_texts(server.env),
            stdin=None,
            inherits=False,
        )

    @asynccontextmanager
    async def connect(self, supervisor: Supervisor) -> AsyncIterator[Any]:
        """Start it, and give the two streams of messages that the SDK calls a transport."""
        loop = asyncio.get_running_loop()
        heard, incoming = anyio.create_memory_object_stream[SessionMessage]()
        outgoing, to_say = anyio.create_memory_object_stream[SessionMessage]()
        with ExitStack() as stack, heard, incoming, outgoing, to_say:
            process, exited = stack.enter_context(supervisor.start(self._launch))
            stdin, _ = await loop.connect_write_pipe(asyncio.Protocol, process.stdin)
            stack.callback(stdin.close)
            stdout = await self._reader(process.stdout, stack)
            stderr = await self._reader(process.stderr, stack)
            logging_stderr = asyncio.create_task(self._log(stderr))
            listening = asyncio.create_task(self._listen(stdout, heard, logging_stderr))
            for task in logging_stderr, listening, asyncio.create_task(_speak(to_say, stdin)):
                stack.callback(task.cancel)
            # What it started may keep its output open after it has gone.
            exited.add_done_callback(lambda _: loop.call_later(LINGER_SECONDS, listening.cancel))
            try:
                yield incoming, outgoing
            finally:
                stdin.close()
                await asyncio.wait([exited], timeout=MCP_EXIT_SECONDS)

    async def _reader(self, pipe: IO[bytes] | None, stack: ExitStack) -> asyncio.StreamReader:
        reader = asyncio.StreamReader(self._limit)
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), pipe
        )
        stack.callback(transport.close)
        return reader

    async def _listen(
        self,
        stdout: asyncio.StreamReader,
        heard: MemoryObjectSendStream[SessionMessage],
        logging_stderr: asyncio.Task[None],
    ) -> None:
        with heard, suppress(anyio.BrokenResourceError):
            try:
                async for line in stdout:
                    if message := self._parse(line):
                        await heard.send(message)
            except ValueError:
                self.overflow = (
                    f"the MCP server {quote(self._name)} sent a message "
                    f"over the limit of {self._limit:,} (value_bytes)"
                )
            finally:
                self.gone = True
            # The calls that are about to fail quote the end of its stderr.
            await asyncio.wait([logging_stderr], timeout=LINGER_SECONDS)

    def _parse(self, line: bytes) -> SessionMessage | None:
        try:
            text = line.decode(errors="replace")
            return SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False))
        except ValueError:  # Many servers print a banner where they should not.
            self._note(line)
            return None

    async def _log(self, stderr: asyncio.StreamReader) -> None:
        while not stderr.at_eof():
            with suppress(ValueError):  # The reader drops a line that is too long.
                self._note(await stderr.readline())

    def _note(self, line: bytes) -> None:
        if text := shorten(line.decode(errors="replace").rstrip()):
            self.last_words.append(text)
            logger.info("an MCP server wrote", extra={"server": self._name, "line": text})


async def _speak(
    to_say: MemoryObjectReceiveStream[SessionMessage], stdin: asyncio.WriteTransport
) -> None:
    async for each in to_say:
        if not stdin.is_closing():
            line = each.message.model_dump_json(by_alias=True, exclude_unset=True)
            stdin.write(f"{line}\n".encode())
