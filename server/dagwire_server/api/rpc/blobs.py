"""BlobService."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Iterator
from contextlib import aclosing, contextmanager

from dagwire.authoring import NodeError
from dagwire.file_values import FILE_CHUNK_BYTES, UNKNOWN_MEDIA_TYPE, file_value, is_media_type
from dagwire.v1 import blobs_pb2 as pb
from dagwire_server.api.auth.caller import Caller
from dagwire_server.api.buffers.transfers import TransferBuffers
from dagwire_server.base import errors
from dagwire_server.base.values import quote
from dagwire_server.runtime.engine import Engine

_REFUSALS = {"NOT_FOUND": errors.NotFoundError, "UNAVAILABLE": errors.UnavailableError}


class BlobCalls:
    def __init__(self, engine: Engine, caller: Caller, transfers: TransferBuffers) -> None:
        self._files = engine.files
        self._namespace = caller.namespace
        self._transfers = transfers

    async def upload_blob(
        self, requests: AsyncIterable[pb.UploadBlobRequest]
    ) -> pb.UploadBlobResponse:
        async with self._transfers.hold(self._namespace, "upload"):
            rest = aiter(requests)
            first = await self._next_request(rest)
            media_type = first.media_type or UNKNOWN_MEDIA_TYPE
            if not is_media_type(media_type):
                message = f'the media type must be like "image/png", not {quote(media_type)}'
                raise errors.InvalidRequestError(message)
            with _as_refusals():
                file = await self._files.write(self._chunks(first, rest), media_type)
        blob = pb.Blob(id=file["$blob"], size=file["size"], media_type=media_type)
        return pb.UploadBlobResponse(blob=blob)

    async def download_blob(
        self, request: pb.DownloadBlobRequest
    ) -> AsyncGenerator[pb.DownloadBlobResponse]:
        with _as_refusals():
            size = await self._files.size(request.id)
            if request.offset > size:
                message = f"the offset {request.offset:,} is past the file's {size:,} bytes"
                raise errors.CursorOutOfRangeError(message)
            file = file_value(request.id, size, UNKNOWN_MEDIA_TYPE)
            async with (
                self._transfers.hold(self._namespace, "download"),
                aclosing(self._files.read(file, request.offset)) as chunks,
            ):
                async for chunk in chunks:
                    with self._transfers.sending():
                        yield pb.DownloadBlobResponse(chunk=chunk, size=size)
                    size = 0

    async def _chunks(
        self, request: pb.UploadBlobRequest, rest: AsyncIterator[pb.UploadBlobRequest]
    ) -> AsyncGenerator[bytes]:
        while True:
            if (size := len(chunk := request.chunk)) > FILE_CHUNK_BYTES:
                message = f"a chunk has {size:,} bytes: send at most {FILE_CHUNK_BYTES:,} in each"
                raise errors.InvalidRequestError(message)
            yield chunk
            if request.last:
                return
            request = await self._next_request(rest)

    async def _next_request(
        self, requests: AsyncIterator[pb.UploadBlobRequest]
    ) -> pb.UploadBlobRequest:
        if (request := await self._transfers.receive(anext(requests, None))) is None:
            raise errors.InvalidRequestError("the upload ended without a message that sets last")
        return request


@contextmanager
def _as_refusals() -> Iterator[None]:
    try:
        yield
    except NodeError as error:
        refusal = _REFUSALS.get(error.reason, errors.InvalidRequestError)(error.message)
        refusal.reason = error.reason
        raise refusal from None
