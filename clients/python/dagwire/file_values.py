"""A file as a value, and the things that one can be made from."""

import os
import re
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Buffer,
    Generator,
    Iterable,
)
from contextlib import closing
from functools import partial
from typing import Any, BinaryIO, Protocol, Self, TypedDict, TypeGuard
lazy import asyncio
lazy import mimetypes

FileValue = TypedDict("FileValue", {"$blob": str, "size": int, "media_type": str})
"""Names a file in the server's store. It can go wherever any other value can."""

type Source = Buffer | os.PathLike[str] | BinaryIO | Iterable[bytes] | AsyncIterable[bytes]

FILE_CHUNK_BYTES = 1024 * 1024
UNKNOWN_MEDIA_TYPE = "application/octet-stream"

_MEDIA_TYPE = re.compile(r"[\w!#$&^.+-]{1,127}/[\w!#$&^.+-]{1,127}( *;[ -~]{0,255})?", re.ASCII)


class OpenFile(Protocol):
    """What `ctx.open` gives."""

    def __enter__(self) -> BinaryIO: ...

    def __exit__(self, *exception: object) -> None: ...

    async def __aenter__(self) -> Self: ...

    async def __aexit__(self, *exception: object) -> None: ...

    def __aiter__(self) -> AsyncIterator[bytes]: ...

    async def read(self, size: int = -1) -> bytes:
        """So many bytes, or fewer at the end. By default, all that are left."""


def file_value(blob_id: str, size: int, media_type: str) -> FileValue:
    return {"$blob": blob_id, "size": size, "media_type": media_type}


def is_file(value: object) -> TypeGuard[FileValue]:
    """Whether it is meant as a file. One that is malformed then fails, and is not taken as data."""
    return isinstance(value, dict) and "$blob" in value


def check_file(value: Any) -> FileValue:
    """Raises `ValueError`."""
    if not (
        is_file(value)
        and isinstance(value["$blob"], str)
        and type(value.get("size")) is int
        and value["size"] >= 0
        and is_media_type(value.get("media_type"))
    ):
        raise ValueError(
            'a file is a value of the form {"$blob": ID, "size": N, "media_type": "image/png"}, '
            "with all three keys, as an upload or a node gives it"
        )
    return file_value(value["$blob"], value["size"], value["media_type"])


def wrong_size(file: Any, size: int) -> str:
    return f"the file {file['$blob']} has {size:,} bytes, but its value says {file['size']:,}"


def is_media_type(text: object) -> bool:
    """One that passes is safe in an HTTP header."""
    return isinstance(text, str) and bool(_MEDIA_TYPE.fullmatch(text))


def media_type_of(source: object) -> str:
    """By the name of a path or an open file. A .tar.gz is gzip, whatever is inside it."""
    name = source if isinstance(source, os.PathLike) else getattr(source, "name", None)
    if not isinstance(name, (str, os.PathLike)):
        return UNKNOWN_MEDIA_TYPE
    media_type, compression = mimetypes.guess_file_type(name)
    if compression:
        return "application/gzip" if compression == "gzip" else UNKNOWN_MEDIA_TYPE
    return media_type or UNKNOWN_MEDIA_TYPE


def read_source(source: Any) -> Generator[bytes]:
    """In chunks that are neither empty nor over `FILE_CHUNK_BYTES`. It may block."""
    if isinstance(source, os.PathLike):
        with open(source, "rb") as file:
            yield from read_source(file)
    elif isinstance(source, Buffer) or not (hasattr(source, "read") or hasattr(source, "__iter__")):
        yield from _split(source)
    elif hasattr(source, "read"):
        for piece in iter(partial(source.read, FILE_CHUNK_BYTES), b""):
            yield from _split(piece)
    else:
        gathered = bytearray()  # Each chunk crosses a thread, which is too slow for single lines.
        for piece in source:
            for chunk in _split(piece):
                if len(gathered) + len(chunk) > FILE_CHUNK_BYTES:
                    yield bytes(gathered)
                    gathered.clear()
                gathered += chunk
        yield from _split(gathered)


async def stream_source(source: Source) -> AsyncGenerator[bytes]:
    """As `read_source`, but the event loop is never blocked."""
    if isinstance(source, AsyncIterable):
        async for piece in source:
            for chunk in _split(piece):
                yield chunk
    elif isinstance(source, Buffer):
        with closing(_split(source)) as chunks:
            for chunk in chunks:
                yield chunk
    else:
        chunks = read_source(source)
        while chunk := await asyncio.to_thread(next, chunks, b""):
            yield chunk


def _split(data: object) -> Generator[bytes]:
    if not isinstance(data, Buffer):
        raise TypeError(
            f"a file is made of bytes, not {type(data).__name__}: "
            'encode text, open a file with "rb", and give a path as a pathlib.Path'
        )
    if type(data) is bytes and 0 < len(data) <= FILE_CHUNK_BYTES:
        yield data
    elif (view := memoryview(data)).nbytes:
        view = view.cast("B")
        for at in range(0, len(view), FILE_CHUNK_BYTES):
            yield bytes(view[at : at + FILE_CHUNK_BYTES])
