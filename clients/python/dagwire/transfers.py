"""Moves files to and from a server, through its restarts."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import AsyncGenerator, Buffer, Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any, BinaryIO

import grpc

from dagwire.connection import Connection
from dagwire.errors import InvalidRequestError, UnavailableError
from dagwire.file_values import (
    FileValue,
    Source,
    check_file,
    file_value,
    media_type_of,
    stream_source,
    wrong_size,
)
from dagwire.v1 import blobs_pb2 as pb

type Destination = str | os.PathLike[str] | BinaryIO


async def upload(
    connection: Connection, source: str | Source, media_type: str | None = None
) -> FileValue:
    """Store a path, bytes, a binary file or chunks, and give the value that names it in a graph.

    The media type is by default guessed from a file's name. If no run names the file, it is
    deleted after a day.
    """
    data = Path(source) if isinstance(source, str) else source
    first = pb.UploadBlobRequest(media_type=media_type or media_type_of(data))
    rewind = _rewinder(data)
    blobs = await connection.blobs()
    was_read = False

    async def send(_: None, metadata: grpc.aio.Metadata) -> pb.UploadBlobResponse:
        nonlocal was_read
        if was_read and not rewind():
            message = "the upload was broken off, and its source cannot be read a second time"
            raise UnavailableError(message, "UNAVAILABLE")
        call = blobs.UploadBlob(metadata=metadata)
        _keep_real_status(call)
        try:
            async with aclosing(stream_source(data)) as chunks:
                is_open = await _write(call, first)
                was_read |= is_open
                while is_open and (chunk := await anext(chunks, b"")):
                    is_open = await _write(call, pb.UploadBlobRequest(chunk=chunk))
            if is_open and await _write(call, pb.UploadBlobRequest(last=True)):
                await call.done_writing()
            return await call
        finally:
            call.cancel()

    method: Any = send
    blob = (await connection.call(method, None)).blob
    return file_value(blob.id, blob.size, blob.media_type)


async def download(
    connection: Connection, file: FileValue | str, to: Destination | None = None
) -> bytes | None:
    """Write a file, given by its value or its id, to a path or a binary file, or give its bytes.

    After an outage it goes on from where it was. A path gets the whole file or is left as it was.
    """
    async with aclosing(read_file(connection, file)) as chunks:
        if to is None:
            return b"".join([chunk async for chunk in chunks])
        if not isinstance(to, (str, os.PathLike)):
            await _copy(chunks, to)
        elif os.path.exists(to) and not os.path.isfile(to):  # A pipe or a device is not replaced.
            with await asyncio.to_thread(open, to, "wb") as special:
                await _copy(chunks, special)
        else:
            await _replace(chunks, Path(to).resolve())
    return None


async def read_file(
    connection: Connection, file: FileValue | str, offset: int = 0
) -> AsyncGenerator[bytes]:
    """Gives at least one chunk, perhaps empty."""
    blob_id, size = (
        (file, None) if isinstance(file, str) else (check_file(file)["$blob"], file["size"])
    )
    request = pb.DownloadBlobRequest(id=blob_id, offset=offset)
    blobs = await connection.blobs()
    is_first = True
    async with aclosing(connection.stream(blobs.DownloadBlob, request)) as responses:
        async for response in responses:
            if is_first and size not in (None, response.size):
                raise InvalidRequestError(wrong_size(file, response.size), "INVALID_PARAMS")
            if is_first:
                is_first, size = False, response.size
            request.offset += len(chunk := response.chunk)
            yield chunk
    if request.offset != size:
        raise UnavailableError(
            f"the download ended early, at byte {request.offset:,}", "UNAVAILABLE"
        )


class _StatusKeeper:
    def __init__(self, core_call: Any) -> None:
        self._core_call = core_call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._core_call, name)

    def set_internal_error(self, _cause: str) -> None:
        """The call has ended, so its own status is on its way."""


def _keep_real_status(call: Any) -> None:
    """If a write meets the end of a call, grpc.aio replaces the status with INTERNAL.

    That would hide a refusal's cause, and an outage. The library has no public way around it.
    """
    if core_call := getattr(call, "_cython_call", None):
        call._cython_call = _StatusKeeper(core_call)


async def _write(call: Any, request: pb.UploadBlobRequest) -> bool:
    """False if the call has ended. Its result then says why."""
    try:
        await call.write(request)
    except grpc.aio.AioRpcError, asyncio.InvalidStateError:
        return False
    return True


def _rewinder(source: Any) -> Callable[[], bool]:
    """What it gives puts the source back where it is now, and says whether it could."""
    if isinstance(source, Buffer):
        return lambda: True
    if isinstance(source, os.PathLike):
        return lambda: os.path.isfile(source)
    if hasattr(source, "seekable") and source.seekable():
        start = source.tell()
        return lambda: source.seek(start) == start
    return lambda: False


async def _copy(chunks: AsyncGenerator[bytes], file: BinaryIO) -> None:
    def write_all(chunk: bytes) -> None:
        while chunk:  # An unbuffered file may take only a part.
            written = file.write(chunk)
            chunk = b"" if written is None else chunk[written:]

    async for chunk in chunks:
        await asyncio.to_thread(write_all, chunk)


async def _replace(chunks: AsyncGenerator[bytes], path: Path) -> None:
    draft = path.with_name(f".dagwire-{secrets.token_hex(8)}.tmp")
    try:
        file = open(draft, "xb")  # noqa: SIM115
    except OSError as error:
        error.filename = str(path)
        raise
    try:
        with file:
            with contextlib.suppress(FileNotFoundError):
                draft.chmod(path.stat().st_mode & 0o777)
            await _copy(chunks, file)
            file.flush()
            await asyncio.to_thread(os.fsync, file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
