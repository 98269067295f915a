"""A namespace's files, as handlers and the API read and write them."""

from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from contextlib import aclosing, contextmanager

from dagwire.authoring import NodeError
from dagwire.file_values import FileValue, file_value, wrong_size
from dagwire_server.base.errors import NotFoundError
from dagwire_server.base.limits import KIB, MIB, Limits
from dagwire_server.base.masking import Secrets
from dagwire_server.base.transfers import check_fits_file
from dagwire_server.base.values import quote
from dagwire_server.store.blobs.backend import MissingBytesError
from dagwire_server.store.blobs.ids import BLOB_ID
from dagwire_server.store.blobs.store import BlobStore
from dagwire_server.store.errors import StoreError

_SEARCH_BYTES = MIB
_OVERLAP_BYTES = 64 * KIB
"""This much is searched again with the next piece, to find a secret that lies across the two."""


class Files:
    """Its failures are NodeErrors, which the API turns into statuses by their reasons."""

    def __init__(self, blobs: BlobStore, secrets: Secrets, limits: Limits) -> None:
        self._blobs = blobs
        self._secrets = secrets
        self._limits = limits

    async def size(self, blob_id: str) -> int:
        with _as_node_errors(blob_id):
            size = await self._blobs.size(blob_id) if BLOB_ID.fullmatch(blob_id) else None
            if size is None:
                raise NotFoundError
        return size

    async def read(self, file: FileValue, offset: int = 0) -> AsyncGenerator[bytes]:
        if (size := await self.size(file["$blob"])) != file["size"]:
            raise NodeError(wrong_size(file, size), reason="INVALID_PARAMS", retryable=False)
        if offset >= size:
            yield b""
            return
        with _as_node_errors(file["$blob"]):
            async with aclosing(self._blobs.read(file["$blob"], offset)) as chunks:
                async for chunk in chunks:
                    yield chunk

    async def write(self, chunks: AsyncIterable[bytes], media_type: str) -> FileValue:
        with _as_node_errors():
            async with aclosing(self._checked(chunks)) as checked:
                blob = await self._blobs.write(checked)
        return file_value(blob.id, blob.size, media_type)

    async def _checked(self, chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes]:
        size, unsearched = 0, bytearray()
        async for chunk in chunks:
            size += len(chunk)
            check_fits_file("the size of the file so far", size, self._limits)
            if self._secrets.has_random:
                unsearched += chunk
                if len(unsearched) >= _SEARCH_BYTES:
                    self._refuse_secrets(unsearched)
                    del unsearched[:-_OVERLAP_BYTES]
            yield chunk
        self._refuse_secrets(unsearched)

    def _refuse_secrets(self, data: bytearray) -> None:
        """A mask would corrupt the file, and without one any reader would see the secret."""
        if self._secrets.random_is_in(bytes(data)):
            raise NodeError(
                "the file holds one of the server's secrets, which cannot be masked in a file: "
                "leave the secret out, or pass the data as an ordinary value",
                reason="INVALID_OUTPUT",
                retryable=False,
            )


@contextmanager
def _as_node_errors(blob_id: str = "") -> Iterator[None]:
    try:
        yield
    except NotFoundError:
        message = (
            f"there is no file {quote(blob_id)} in this namespace: "
            "a file is kept while a run names it, and otherwise for a day"
        )
        if not BLOB_ID.fullmatch(blob_id):
            message = f"{quote(blob_id)} is not a file's id, which is 32 hexadecimal digits"
        raise NodeError(message, reason="NOT_FOUND", retryable=False) from None
    except MissingBytesError as error:
        raise NodeError(error.report(), reason="NOT_FOUND", retryable=False) from None
    except StoreError as error:
        raise NodeError(f"the store is failing: {error}", reason="UNAVAILABLE") from error
