"""A worker's files, which it reads and writes through the server's BlobService."""

from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from contextlib import aclosing, contextmanager

from dagwire import transfers
from dagwire.authoring import NodeError
from dagwire.connection import Connection
from dagwire.endpoint import Endpoint
from dagwire.errors import DagwireError, InvalidRequestError, NotFoundError
from dagwire.file_values import FileValue

_RETRY_FOR_SECONDS = 60.0


class RemoteFiles:
    """It connects on first use, and belongs to the loop that uses it."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._connection = Connection(endpoint, _RETRY_FOR_SECONDS)

    async def read(self, file: FileValue, offset: int = 0) -> AsyncGenerator[bytes]:
        with _as_node_errors():
            async with aclosing(transfers.read_file(self._connection, file, offset)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def write(self, chunks: AsyncIterable[bytes], media_type: str) -> FileValue:
        with _as_node_errors():
            return await transfers.upload(self._connection, chunks, media_type)

    async def close(self) -> None:
        await self._connection.close()


@contextmanager
def _as_node_errors() -> Iterator[None]:
    try:
        yield
    except DagwireError as error:
        is_final = isinstance(error, (InvalidRequestError, NotFoundError))
        raise NodeError(error.message, reason=error.reason, retryable=not is_final) from None
