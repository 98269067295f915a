"""What the runtime asks of a namespace's blobs."""

from collections.abc import AsyncGenerator, AsyncIterable
from typing import NamedTuple, Protocol


class StoredBlob(NamedTuple):
    id: str
    """32 random hexadecimal digits."""
    size: int


class BlobStore(Protocol):
    """A blob is kept while something stored has `"$blob": ID` in its JSON, and a day otherwise.

    Every method raises StoreError if the storage fails, and holds a few MiB at most.
    """

    async def write(self, chunks: AsyncIterable[bytes]) -> StoredBlob:
        """Returns once the blob is durable. If `chunks` raises, nothing is kept."""

    async def size(self, blob_id: str) -> int | None:
        """None if this namespace has no such blob."""

    def read(self, blob_id: str, offset: int = 0) -> AsyncGenerator[bytes]:
        """In chunks of at most 1 MiB. Raises NotFoundError."""
