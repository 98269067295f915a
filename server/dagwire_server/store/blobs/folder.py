"""Keeps each blob as a file. obstore could, but it does not sync what it writes."""

import asyncio
import contextlib
import fcntl
import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

from dagwire_server.store.blobs.backend import CHUNK_BYTES, MissingBytesError, in_pieces
from dagwire_server.store.errors import StoreError

_CHUNKS_PER_SYNC = 8
"""A sync of gigabytes at once would hold up the commits of a database on the same disk."""
_BYTES_PER_DELETION = 32 * CHUNK_BYTES
# Commits wait for these threads, so they are not the default ones, which long jobs can fill.
_THREADS = ThreadPoolExecutor(8, "blob-folder")


def sync(path: Path) -> None:
    """Of a file or a folder."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


class FolderBackend:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._durable: set[Path] = set()
        self._deleting = asyncio.Lock()

    async def write(self, blob_id: str, chunks: AsyncIterable[bytes]) -> None:
        """Nothing reads the file until the database has its size, so it needs no draft name."""
        path = self._path(blob_id)
        file = await self._run(self._create, path)
        try:
            count = 0
            async for chunk in in_pieces(chunks, CHUNK_BYTES):
                await self._run(file.write, chunk)
                if not (count := count + 1) % _CHUNKS_PER_SYNC:
                    await self._run(_flush, file)
            await self._run(_finish, file, path)
        finally:
            _THREADS.submit(file.close)

    async def read(self, blob_id: str, start: int, end: int) -> AsyncGenerator[bytes]:
        for offset in range(start, end, CHUNK_BYTES):
            length = min(CHUNK_BYTES, end - offset)
            chunk = await self._run(_read, self._path(blob_id), offset, length)
            if len(chunk) < length:
                raise MissingBytesError(blob_id, str(self._folder))
            yield chunk

    async def delete(self, blob_id: str) -> None:
        """A step at a time, leaving half of the disk's time to others."""
        clock, more = asyncio.get_running_loop().time, True
        while more:
            async with self._deleting:
                began = clock()
                more = await self._run(_delete_some, self._path(blob_id))
                await asyncio.sleep(clock() - began)

    def _path(self, blob_id: str) -> Path:
        return self._folder / blob_id[:2] / blob_id

    def _create(self, path: Path) -> BinaryIO:
        self._make_folder(path.parent)
        return open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600))

    def _make_folder(self, folder: Path) -> None:
        """A folder that another writer has just made may not be durable yet."""
        if folder in self._durable and folder.is_dir():
            return
        if folder.parent.is_relative_to(self._folder) or not folder.parent.is_dir():
            self._make_folder(folder.parent)
        folder.mkdir(mode=0o700, exist_ok=True)
        sync(folder.parent)
        self._durable.add(folder)

    async def _run[Result](self, work: Callable[..., Result], *arguments: Any) -> Result:
        try:
            return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)
        except OSError as error:
            raise StoreError(f"cannot use the blobs in {self._folder}: {error.strerror}") from None


def _sync_descriptor(descriptor: int) -> None:
    # On macOS a plain fsync stops at the drive's cache.
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        with contextlib.suppress(OSError):
            fcntl.fcntl(descriptor, full_sync)
            return
    os.fsync(descriptor)


def _flush(file: BinaryIO) -> None:
    file.flush()
    _sync_descriptor(file.fileno())


def _finish(file: BinaryIO, path: Path) -> None:
    _flush(file)
    sync(path.parent)


def _read(path: Path, offset: int, length: int) -> bytes:
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(offset)
        return file.read(length)
    return b""


def _delete_some(path: Path) -> bool:
    """Says whether more is left. A file that has another name, as in a snapshot, stays whole."""
    with contextlib.suppress(FileNotFoundError):
        status = path.stat()
        if status.st_size > _BYTES_PER_DELETION and status.st_nlink == 1:
            os.truncate(path, status.st_size - _BYTES_PER_DELETION)
            sync(path)
            return True
        path.unlink()
        sync(path.parent)
    return False
