"""BlobService."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from dagwire.authoring import NodeError
from dagwire.file_values import FILE_CHUNK_BYTES, UNKNOWN_MEDIA_TYPE, file_value, is_media_type
from dagwire.v1 import blobs_pb2 as pb
from dagwire_server.api.auth.caller import Caller
from dagwire_server.base import errors
from dagwire_server.base.limits import FILE_TRANSFER_BYTES
from dagwire_server.base.values import quote
from dagwire_server.runtime.engine import Engine

_PATIENCE_SECONDS = 20
"""How long a transfer waits for memory before it is asked to come back later."""
_REFUSALS = {"NOT_FOUND": errors.NotFoundError, "UNAVAILABLE": errors.UnavailableError}


class BlobCalls:
    def __init__(self, engine: Engine, _caller: Caller) -> None:
        self._engine = engine

    async def upload_blob(
        self, requests: AsyncIterable[pb.UploadBlobRequest]
    ) -> pb.UploadBlobResponse:
        async with self._transfer():
            rest = aiter(requests)
            first = await _next_request(rest)
            media_type = first.media_type or UNKNOWN_MEDIA_TYPE
            if not is_media_type(media_type):
                message = f'the media type must be like "image/png", not {quote(media_type)}'
                raise errors.InvalidRequestError(message)
            file = await self._engine.files.write(_chunks(first, rest), media_type)
        blob = pb.Blob(id=file["$blob"], size=file["size"], media_type=media_type)
        return pb.UploadBlobResponse(blob=blob)

    async def download_blob(
        self, request: pb.DownloadBlobRequest
    ) -> AsyncGenerator[pb.DownloadBlobResponse]:
        files = self._engine.files
        async with self._transfer():
            size = await files.size(request.id)
            if request.offset > size:
                message = f"the offset {request.offset:,} is past the file's {size:,} bytes"
                raise errors.CursorOutOfRangeError(message)
            file = file_value(request.id, size, UNKNOWN_MEDIA_TYPE)
            async with aclosing(files.read(file, request.offset)) as chunks:
                async for chunk in chunks:
                    yield pb.DownloadBlobResponse(chunk=chunk, size=size)
                    size = 0

    @asynccontextmanager
    async def _transfer(self) -> AsyncIterator[None]:
        try:
            async with self._engine.memory.reserve(FILE_TRANSFER_BYTES, patience=_PATIENCE_SECONDS):
                yield
        except NodeError as error:
            refusal = _REFUSALS.get(error.reason, errors.InvalidRequestError)(error.message)
            refusal.reason = error.reason
            raise refusal from None


async def _chunks(
    request: pb.UploadBlobRequest, rest: AsyncIterator[pb.UploadBlobRequest]
) -> AsyncGenerator[bytes]:
    while True:
        if len(chunk := request.chunk) > FILE_CHUNK_BYTES:
            message = f"a chunk has {len(chunk):,} bytes: send at most {FILE_CHUNK_BYTES:,} in each"
            raise errors.InvalidRequestError(message)
        yield chunk
        if request.last:
            return
        request = await _next_request(rest)


async def _next_request(requests: AsyncIterator[pb.UploadBlobRequest]) -> pb.UploadBlobRequest:
    if (request := await anext(requests, None)) is None:
        raise errors.InvalidRequestError("the upload ended without a message that sets last")
    return request
