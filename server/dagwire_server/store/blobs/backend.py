"""Where a blob's bytes are. The database knows which blobs exist, and how large they are."""

import logging
from collections.abc import AsyncGenerator, AsyncIterable
from typing import Protocol

from dagwire_server.base.limits import MIB
from dagwire_server.store.errors import StoreError

logger = logging.getLogger(__name__)

CHUNK_BYTES = 1 * MIB
"""The most that a read gives at once. Stored rows have this size, so it cannot change."""


class MissingBytesError(StoreError):
    def __init__(self, blob_id: str, location: str) -> None:
        super().__init__(f"the blob {blob_id} is missing from {location}, or is cut short")
        self._blob_id = blob_id

    def report(self) -> str:
        """Log where the bytes should be. Gives a message for callers, which does not say that."""
        logger.error("a blob is missing", extra={"error": str(self)})
        return f"the bytes of blob {self._blob_id} are missing: see the server's log"


class Backend(Protocol):
    """Every method raises StoreError."""

    async def write(self, blob_id: str, chunks: AsyncIterable[bytes]) -> None:
        """Returns once it is durable. After a failure, `delete` clears what was written."""

    def read(self, blob_id: str, start: int, end: int) -> AsyncGenerator[bytes]:
        """The range is within the blob, and not empty. Raises MissingBytesError."""

    async def delete(self, blob_id: str) -> None:
        """Deletes as much of it as there is."""


async def in_pieces(chunks: AsyncIterable[bytes], size: int) -> AsyncGenerator[bytes]:
    """The same bytes in pieces of this size. The last may be shorter, but is not empty."""
    held = bytearray()
    async for chunk in chunks:
        if len(chunk) == size and not held:
            yield chunk
            continue
        rest = memoryview(chunk)
        while len(held) + len(rest) >= size:
            taken = size - len(held)
            piece, rest = b"".join((held, rest[:taken])), rest[taken:]
            held.clear()
            yield piece
        held += rest
    if held:
        yield bytes(held)


async def one_chunk(data: bytes) -> AsyncGenerator[bytes]:
    yield data
