"""Lends a process's files to a child that runs handlers, and so has neither store nor token.

For each transfer the child passes a new socket over the one that it was given. A slow transfer
then holds up no other, and closing the socket ends it. Messages are MessagePack, in frames.
"""

import asyncio
import contextlib
import logging
import os
import socket
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from typing import Any

import msgspec

from dagwire.authoring import NodeError
from dagwire.execution.files.store import FileStore
from dagwire.execution.frames import frame, receive_frame
from dagwire.file_values import FILE_CHUNK_BYTES, FileValue

logger = logging.getLogger(__name__)


class _Refusal(msgspec.Struct, array_like=True):
    message: str
    reason: str
    retryable: bool


type _Message = bytes | dict[str, Any] | _Refusal | None
"""A chunk, a request or a file's value, a failure, or the end of the chunks."""
_decode = msgspec.msgpack.Decoder(_Message).decode


class _Transfer:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer

    async def send(self, message: _Message) -> bool:
        """False if the other side has hung up. What it last said can still be received."""
        if self._writer.is_closing():
            return False
        try:
            self._writer.write(frame(msgspec.msgpack.encode(message)))
            await self._writer.drain()
        except ConnectionError:
            return False
        return True

    async def receive(self) -> Any:
        if (content := await receive_frame(self._reader)) is None:
            raise NodeError("the transfer of a file was broken off", reason="UNAVAILABLE")
        if isinstance(message := _decode(content), _Refusal):
            raise NodeError(message.message, reason=message.reason, retryable=message.retryable)
        return message

    async def chunks(self) -> AsyncGenerator[bytes]:
        while (chunk := await self.receive()) is not None:
            yield chunk

    async def wait_for_hang_up(self) -> None:
        with contextlib.suppress(ConnectionError):
            while await self._reader.read(FILE_CHUNK_BYTES):
                pass


@asynccontextmanager
async def _transfer_on(channel: socket.socket) -> AsyncIterator[_Transfer]:
    reader, writer = await asyncio.open_connection(sock=channel, limit=FILE_CHUNK_BYTES // 2)
    try:
        yield _Transfer(reader, writer)
    finally:
        writer.transport.abort()


class RelayedFiles:
    """The child's side."""

    def __init__(self, parent: socket.socket) -> None:
        parent.set_inheritable(False)
        self._parent = parent

    async def read(self, file: FileValue, offset: int = 0) -> AsyncGenerator[bytes]:
        async with self._begin() as transfer:
            await transfer.send({"file": file, "offset": offset})
            while (chunk := await transfer.receive()) is not None:
                yield chunk

    async def write(self, chunks: AsyncIterable[bytes], media_type: str) -> FileValue:
        async with self._begin() as transfer:
            answer = asyncio.create_task(transfer.receive())
            try:
                await transfer.send({"media_type": media_type})
                async for chunk in chunks:
                    if answer.done() or not await transfer.send(chunk):
                        break
                else:
                    await transfer.send(None)
                file: FileValue = await answer
                return file
            finally:
                if not answer.cancel() and not answer.cancelled():
                    answer.exception()  # The error of `chunks` is the one to report.

    @asynccontextmanager
    async def _begin(self) -> AsyncIterator[_Transfer]:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(ConnectionError):  # The first `receive` then fails.
            socket.send_fds(self._parent, [b"+"], [theirs.fileno()])
        async with _transfer_on(ours) as transfer:
            yield transfer


class FileRelay:
    """The parent's side. The child is to be given `childs_end`."""

    def __init__(self, store: FileStore) -> None:
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._tasks: set[asyncio.Task[None]] = set()
        self._requests, self.childs_end = socket.socketpair()
        self._loop.add_reader(self._requests.fileno(), self._accept)

    def close(self) -> None:
        """Ends the transfers that are under way."""
        self._stop_accepting()
        self.childs_end.close()
        for task in self._tasks:
            task.cancel()

    def _stop_accepting(self) -> None:
        if self._requests.fileno() >= 0:
            self._loop.remove_reader(self._requests.fileno())
            self._requests.close()

    def _accept(self) -> None:
        mark, numbers = b"", list[int]()
        with contextlib.suppress(ConnectionError):
            mark, numbers, _, _ = socket.recv_fds(self._requests, 1, 1)
        if not mark:
            self._stop_accepting()
        for number in numbers:
            os.set_inheritable(number, False)
            self._tasks.add(
                task := self._loop.create_task(self._serve(socket.socket(fileno=number)))
            )
            task.add_done_callback(self._tasks.discard)

    async def _serve(self, channel: socket.socket) -> None:
        async with _transfer_on(channel) as transfer:
            try:
                await self._answer(transfer, await transfer.receive())
            except NodeError as error:
                await transfer.send(_Refusal(error.message, error.reason, error.retryable))
            except Exception:
                logger.exception("the transfer of a file hit a bug")
                return
            # Closing a socket with unread chunks in it would lose the answer.
            await transfer.wait_for_hang_up()

    async def _answer(self, transfer: _Transfer, request: dict[str, Any]) -> None:
        if "media_type" in request:
            file = await self._store.write(transfer.chunks(), request["media_type"])
            await transfer.send(dict(file))
            return
        async with aclosing(self._store.read(request["file"], request["offset"])) as chunks:
            async for chunk in chunks:
                if not await transfer.send(chunk):
                    return
        await transfer.send(None)
