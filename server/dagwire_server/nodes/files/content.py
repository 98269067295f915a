"""A file's content as a value, and a value as the bytes to write. It runs in a handler's thread."""

import asyncio
import base64
import os
from collections.abc import Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from dagwire.authoring import NodeContext
from dagwire.execution.context import LocalContext
from dagwire.file_values import FILE_CHUNK_BYTES, is_file, media_type_of
from dagwire_server.base.limits import Limits
from dagwire_server.base.transfers import check_fits_file
from dagwire_server.base.values import Json
from dagwire_server.nodes.builtin import ObjectionError, as_text
from dagwire_server.nodes.large_data import (
    UNRESERVED_BYTES,
    Reservation,
    TooLargeError,
    check_fits_value,
    check_output_fits,
)


class Content:
    """One attempt's. Close it, to give back the memory that it has reserved."""

    def __init__(self, ctx: NodeContext, limits: Limits, reservation: Reservation) -> None:
        self._ctx = ctx
        self._encoding = ctx.params.get("encoding")
        self._limits = limits
        self._reservation = reservation
        self._has_reserved = False

    def close(self) -> None:
        if self._has_reserved:
            self._on_loop(self._reservation.release())

    def read(self, file: IO[bytes]) -> Json:
        """Unless an encoding was asked for, what is too large for a value is given as a file."""
        size = os.fstat(file.fileno()).st_size
        if self._encoding != "blob":
            with suppress(*() if self._encoding else (TooLargeError,)):
                return self._read_whole(file, size)
            file.seek(0)
        check_fits_file("the size of the file", size, self._limits)
        self._on_loop(self._reservation.for_files())
        saved = self._ctx.save(file, media_type_of(Path(self._ctx.params["path"])))
        return {"content": saved, "size": saved["size"]}

    @contextmanager
    def to_write(self, content: Json) -> Iterator[tuple[Iterable[bytes], int]]:
        """The chunks, and their size in all."""
        if not is_file(content):
            data = self._to_bytes(content)
            yield [data], len(data)
        elif self._encoding == "base64":
            raise ObjectionError("encoding", "a file is written as it is", "leave out encoding")
        else:
            self._on_loop(self._reservation.for_files())
            with self._ctx.open(content) as file:
                yield iter(partial(file.read, FILE_CHUNK_BYTES), b""), content["size"]

    def _read_whole(self, file: IO[bytes], size: int) -> Json:
        limits = self._limits
        check_fits_value("the size of the file", size, limits, "encoding")
        if size > UNRESERVED_BYTES:
            self._on_loop(self._reservation.for_value(size))
        data = file.read(size + 1)
        if len(data) > size:  # It has grown, or its size is not known.
            data += file.read(limits.value_bytes)
            check_fits_value("the size of the file so far", len(data), limits, "encoding")
        if (size := len(data)) > UNRESERVED_BYTES:
            self._on_loop(self._reservation.take_turn(size))
        try:
            text = (base64.b64encode(data) if self._encoding == "base64" else data).decode()
        except UnicodeDecodeError as error:
            message = f"the file is not UTF-8 at byte {error.start}"
            raise ObjectionError("encoding", message, "set encoding to base64 or blob") from None
        del data
        check_output_fits(output := {"content": text, "size": size}, "content", limits, "encoding")
        return output

    def _to_bytes(self, content: Json) -> bytes:
        if self._encoding == "blob":
            raise ObjectionError("content", "content is not a file", "leave out encoding")
        text = as_text(content)
        if self._encoding != "base64":
            return text.encode()
        try:
            return base64.b64decode("".join(text.split()), validate=True)
        except ValueError as error:
            raise ObjectionError("content", "content is not base64", str(error)) from error

    def _on_loop(self, step: Coroutine[Any, Any, None]) -> None:
        """The budget belongs to the event loop."""
        self._has_reserved = True
        asyncio.run_coroutine_threadsafe(step, cast(LocalContext, self._ctx).loop).result()
