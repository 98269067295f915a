"""One attempt's use of files. The store is on the event loop, and a handler may be in a thread."""

import asyncio
import concurrent.futures
import io
import os
import queue
from collections.abc import AsyncGenerator, AsyncIterable, Buffer, Callable, Coroutine
from contextlib import aclosing, closing, suppress
from typing import Any, BinaryIO, Self

from dagwire.authoring import NodeError
from dagwire.execution.files.store import FileStore
from dagwire.file_values import (
    FileValue,
    Source,
    check_file,
    is_media_type,
    media_type_of,
    read_source,
    stream_source,
)


class FileAccess:
    def __init__(
        self, store: FileStore, loop: asyncio.AbstractEventLoop, is_cancelled: Callable[[], bool]
    ) -> None:
        self._store = store
        self._loop = loop
        self._is_cancelled = is_cancelled

    def open(self, file: object) -> FileReader:
        try:
            return FileReader(self._store, check_file(file), self._wait)
        except ValueError as error:
            raise NodeError(str(error), reason="INVALID_PARAMS", retryable=False) from None

    def save(self, data: Source, media_type: str | None) -> Any:
        media_type = media_type or media_type_of(data)
        if not is_media_type(media_type):
            raise ValueError(f'media_type must be like "image/png", not {media_type!r}')
        if self._is_on_loop():
            return self._save(data, media_type)
        if isinstance(data, AsyncIterable):
            return self._wait(self._save(data, media_type))
        return self._save_from_thread(data, media_type)

    async def _save(self, data: Source, media_type: str) -> FileValue:
        async with aclosing(stream_source(data)) as chunks:
            return await self._store.write(chunks, media_type)

    def _save_from_thread(self, data: Source, media_type: str) -> FileValue:
        """The handler's own thread reads the data, which may be tied to it, as a cursor is."""
        wanted: queue.SimpleQueue[concurrent.futures.Future[bytes] | None] = queue.SimpleQueue()

        async def ask() -> AsyncGenerator[bytes]:
            while True:
                wanted.put(request := concurrent.futures.Future[bytes]())
                if not (chunk := await asyncio.wrap_future(request)):
                    return
                yield chunk

        saved = asyncio.run_coroutine_threadsafe(self._save(ask(), media_type), self._loop)
        saved.add_done_callback(lambda _: wanted.put(None))
        try:
            with closing(read_source(data)) as chunks:
                while True:
                    self._check_wanted()
                    chunk = next(chunks, b"")
                    if not (request := wanted.get()):
                        return saved.result()
                    if request.set_running_or_notify_cancel():
                        request.set_result(chunk)
                    if not chunk:
                        return saved.result()
        finally:
            saved.cancel()

    def _wait[T](self, call: Coroutine[Any, Any, T], even_if_cancelled: bool = False) -> T:
        with closing(call):
            if self._is_on_loop():
                raise TypeError("in a coroutine, write: async with ctx.open(file)")
            if not even_if_cancelled:
                self._check_wanted()
            return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    def _check_wanted(self) -> None:
        if self._is_cancelled():
            raise NodeError("the attempt was stopped while it was moving a file")

    def _is_on_loop(self) -> bool:
        with suppress(RuntimeError):
            return asyncio.get_running_loop() is self._loop
        return False


class FileReader:
    """`async with` gives this object, and `with` gives an ordinary binary file."""

    def __init__(self, store: FileStore, file: FileValue, wait: Callable[..., Any]) -> None:
        self.size = file["size"]
        self._store = store
        self._file = file
        self._wait = wait
        self._chunks: AsyncGenerator[bytes] | None = None
        self._chunk = b""
        self._start = 0
        """Where `_chunk` starts in the file."""
        self._position = 0

    async def __aenter__(self) -> Self:
        await self._fetch()  # A bad value then fails before the handler has done anything with it.
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._hang_up()

    def __enter__(self) -> BinaryIO:
        self._wait(self.__aenter__())
        self._blocking = io.BufferedReader(_RawFile(self, self._wait))
        return self._blocking

    def __exit__(self, *_: object) -> None:
        self._blocking.close()
        self._wait(self._hang_up(), even_if_cancelled=True)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if chunk := await self._read_some(self.size):
            return chunk
        raise StopAsyncIteration

    async def read(self, size: int = -1) -> bytes:
        pieces, left = [], self.size if size < 0 else size
        while left and (piece := await self._read_some(left)):
            pieces.append(piece)
            left -= len(piece)
        return b"".join(pieces)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if position < 0:
            raise OSError(f"cannot seek to {position}")
        self._position = position
        return position

    def take(self, most: int) -> bytes | None:
        """None if the next byte has yet to be fetched."""
        at = self._position - self._start
        if not 0 <= at < len(self._chunk):
            return b"" if self._position >= self.size else None
        piece = self._chunk[at : at + most]
        self._position += len(piece)
        return piece

    async def _read_some(self, most: int) -> bytes:
        while (piece := self.take(most)) is None:
            await self._fetch()
        return piece

    async def _fetch(self) -> None:
        if self._position != self._start + len(self._chunk):
            await self._hang_up()
        self._start, self._chunk = self._position, b""
        chunks, self._chunks = self._chunks or self._store.read(self._file, self._position), None
        if (chunk := await anext(chunks, None)) is None:
            raise NodeError(f"the file {self._file['$blob']} ends early, at byte {self._start:,}")
        self._chunks, self._chunk = chunks, chunk

    async def _hang_up(self) -> None:
        if chunks := self._chunks:
            self._chunks = None
            await chunks.aclose()


class _RawFile(io.RawIOBase):
    def __init__(self, reader: FileReader, wait: Callable[..., Any]) -> None:
        self._reader = reader
        self._wait = wait

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._reader.seek(offset, whence)

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer).cast("B")
        if (piece := self._reader.take(len(view))) is None:
            piece = self._wait(self._reader.read(1)) + (self._reader.take(len(view) - 1) or b"")
        view[: len(piece)] = piece
        return len(piece)
