"""Bodies on the wire: files are streamed, and what is held whole has its memory reserved."""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import aiohttp

from dagwire.authoring import NodeContext, NodeError
from dagwire.file_values import FILE_CHUNK_BYTES, UNKNOWN_MEDIA_TYPE, FileValue, is_media_type
from dagwire_server.base.limits import KIB, Limits
from dagwire_server.base.transfers import check_fits_file
from dagwire_server.nodes.large_data import UNRESERVED_BYTES, Reservation, check_fits_value
from dagwire_server.nodes.network.multipart import Piece

WRITE_BYTES = 64 * KIB
"""A server that takes this much within the time allowed for silence is still alive."""


class StreamedBody(aiohttp.Payload):
    """Each write reads its files anew, so the library may send it again on a fresh connection."""

    _autoclose = True

    def __init__(self, pieces: Sequence[Piece], ctx: NodeContext, silence: float | None) -> None:
        super().__init__(pieces)
        self._size = sum(len(each) if isinstance(each, bytes) else each["size"] for each in pieces)
        self._ctx = ctx
        self._silence = silence
        self.error: NodeError | TimeoutError | None = None
        """Why it was not sent whole. aiohttp would report that as a lost connection."""

    def decode(self, encoding: str = "utf-8", errors: str = "strict") -> str:
        raise TypeError("a streamed body is never held whole")

    async def write(self, writer: Any) -> None:
        try:
            for piece in self._value:
                if isinstance(piece, bytes):
                    await self._send(writer, piece)
                else:
                    async with self._ctx.open(piece) as file:
                        async for chunk in file:
                            await self._send(writer, chunk)
        except (NodeError, TimeoutError) as error:
            self.error, self._consumed = error, True
            if writer.transport:  # A close would wait for ever for its buffer to be taken.
                writer.transport.abort()
            raise

    async def _send(self, writer: Any, data: bytes) -> None:
        for at in range(0, len(data), WRITE_BYTES):
            async with asyncio.timeout(self._silence):
                await writer.write(data[at : at + WRITE_BYTES])


async def read_whole(
    response: aiohttp.ClientResponse, reservation: Reservation, limits: Limits
) -> bytes | bytearray:
    """aiohttp inflates a piece at a time, so a small body cannot unpack into a huge one."""
    content = response.content
    if content.at_eof():
        return b""
    check_fits_value("the size of the response", response.content_length or 0, limits, "response")
    length = None if "content-encoding" in response.headers else response.content_length
    await reservation.for_value(length or 0)
    body = bytearray()  # Joining the chunks at the end would hold the event loop.
    while chunk := await (content.read(FILE_CHUNK_BYTES // 4) if length else content.readany()):
        size = len(body) + len(chunk)
        check_fits_value("the size of the response so far", size, limits, "response")
        body += chunk
        if not length and size > UNRESERVED_BYTES:
            await reservation.for_value(length := limits.value_bytes)
    await reservation.take_turn(len(body))
    return body


async def save_as_file(
    response: aiohttp.ClientResponse, ctx: NodeContext, limits: Limits
) -> FileValue:
    async def chunks() -> AsyncGenerator[bytes]:
        while chunk := await response.content.read(FILE_CHUNK_BYTES // 4):
            yield chunk

    if not response.content.at_eof():
        check_fits_file("the size of the response", response.content_length or 0, limits)
    media_type = response.headers.get("content-type", "")
    file: FileValue = await ctx.save(
        chunks(), media_type if is_media_type(media_type) else UNKNOWN_MEDIA_TYPE
    )
    return file
