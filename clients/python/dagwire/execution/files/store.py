"""What an executor needs of its namespace's files."""

from collections.abc import AsyncGenerator, AsyncIterable
from typing import Protocol

from dagwire.file_values import FileValue


class FileStore(Protocol):
    """Its own failures are NodeErrors."""

    def read(self, file: FileValue, offset: int = 0) -> AsyncGenerator[bytes]:
        """Gives at least one chunk, perhaps empty, and only if the file exists with that size."""

    async def write(self, chunks: AsyncIterable[bytes], media_type: str) -> FileValue:
        """Returns once the file is durable. If `chunks` raises, so does this, and none is kept."""
