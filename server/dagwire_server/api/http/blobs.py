"""BlobService for plain HTTP: a file is the whole body of a request or a response."""

import asyncio
import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from http import HTTPStatus

from dagwire.file_values import UNKNOWN_MEDIA_TYPE, file_value, stream_source
from dagwire.v1 import blobs_pb2 as pb
from dagwire_server.api.asgi import HttpError, Request, Response, json_response
from dagwire_server.api.rpc.service import Service
from dagwire_server.base.errors import CursorOutOfRangeError, RefusedError
from dagwire_server.base.limits import Limits, over_limit

BLOB_PREFIX = "/blobs/"

_REST_OF_FILE = re.compile(r"bytes=([0-9]{1,18})-")
"""The one kind of range that resuming needs. RFC 9110 lets a server ignore the others."""
# A file may be anybody's HTML or SVG, whose scripts could take the token from our page's origin.
_NEVER_RENDERED = {
    "content-type": UNKNOWN_MEDIA_TYPE,
    "content-disposition": "attachment",
    "content-security-policy": "default-src 'none'; sandbox",
    "cache-control": "no-store",
    "accept-ranges": "bytes",
}


class BlobRoutes:
    def __init__(self, service: Service, limits: Limits) -> None:
        self._service = service
        self._most = limits.blob_bytes

    async def upload(self, request: Request) -> Response:
        upload = await self._service.bind(request.authorization, "UploadBlob")
        if (size := int(request.headers.get("content-length", 0))) > self._most:
            message = over_limit("the size of the file", size, self._most, "blob_bytes")
            raise HttpError(HTTPStatus.CONTENT_TOO_LARGE, message)
        media_type = request.headers.get("content-type", "")
        if media_type.lower().startswith("multipart/form-data"):
            message = (
                "send the file as the whole body, not as a form: "
                "curl -H 'Content-Type: image/png' --data-binary @FILE"
            )
            raise HttpError(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
        try:
            blob = (await upload(_upload_requests(request, media_type))).blob
        except RefusedError as error:
            if error.reason == "LIMIT_EXCEEDED":
                raise HttpError(HTTPStatus.CONTENT_TOO_LARGE, str(error)) from None
            raise
        file = file_value(blob.id, blob.size, blob.media_type)
        return json_response(HTTPStatus.CREATED, file, location=BLOB_PREFIX + blob.id)

    async def download(self, request: Request) -> Response:
        download = await self._service.bind(request.authorization, "DownloadBlob")
        ranged = _REST_OF_FILE.fullmatch(request.headers.get("range", ""))
        offset = int(ranged[1]) if ranged else 0
        blob_id = request.path.removeprefix(BLOB_PREFIX)
        responses = download(pb.DownloadBlobRequest(id=blob_id, offset=offset))
        try:
            first = await anext(responses)
        except CursorOutOfRangeError as error:
            raise HttpError(HTTPStatus.RANGE_NOT_SATISFIABLE, str(error)) from None
        size = first.size
        if ranged and offset == size:
            await responses.aclose()
            message, whole = "the range is empty", {"content-range": f"bytes */{size}"}
            raise HttpError(HTTPStatus.RANGE_NOT_SATISFIABLE, message, **whole)
        headers = _NEVER_RENDERED | {"content-length": str(size - offset)}
        if ranged:
            headers["content-range"] = f"bytes {offset}-{size - 1}/{size}"
        status = HTTPStatus.PARTIAL_CONTENT if ranged else HTTPStatus.OK
        return Response(status, _body(request, first.chunk, responses), headers)


async def _upload_requests(
    request: Request, media_type: str
) -> AsyncGenerator[pb.UploadBlobRequest]:
    yield pb.UploadBlobRequest(media_type=media_type)
    async for chunk in stream_source(request.chunks()):
        yield pb.UploadBlobRequest(chunk=chunk)
    yield pb.UploadBlobRequest(last=True)


async def _body(
    request: Request, first: bytes, rest: AsyncGenerator[pb.DownloadBlobResponse]
) -> AsyncGenerator[bytes]:
    """uvicorn drops what is sent to a client that has left, so the whole file would be read."""
    async with aclosing(rest):
        if request.method == "HEAD":
            return
        left = asyncio.create_task(request.wait_for_disconnect())
        try:
            yield first
            async for response in rest:
                if left.done():
                    return
                yield response.chunk
        finally:
            left.cancel()
