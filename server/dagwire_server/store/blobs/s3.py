"""Keeps each blob in S3-compatible storage, as numbered objects under its id.

A multipart upload that a crash cut off could not be found again, since obstore neither lists them
nor gives their ids. Plain objects can be listed, and so collected.
"""

import asyncio
import contextlib
import os
import re
from collections.abc import AsyncGenerator, AsyncIterable, Iterator
from datetime import timedelta
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import S3Store

from dagwire_server.base.limits import MIB
from dagwire_server.store.blobs.backend import CHUNK_BYTES, MissingBytesError, in_pieces
from dagwire_server.store.blobs.s3_settings import S3_SCHEME, credential_variables
from dagwire_server.store.errors import StoreError

PART_BYTES = 4 * MIB
"""Stored objects have this size, so it cannot change."""
_RETRIES = 10
_RETRY_SECONDS = 20


class S3Backend:
    def __init__(self, url: str) -> None:
        self._url = url
        bucket, _, prefix = url.removeprefix(S3_SCHEME).partition("/")
        # obstore reads the other variables itself. These are gone from its environment.
        config: Any = {name.lower(): os.environ[name] for name in credential_variables()}
        names = "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"
        endpoint = next(filter(None, map(os.environ.get, names)), "")
        if "@" in endpoint:
            raise StoreError("the S3 endpoint must not hold credentials: use AWS_ACCESS_KEY_ID")
        with self._as_store_errors():
            self._store = S3Store(
                bucket,
                prefix=prefix,
                config=config,
                client_options={"allow_http": endpoint.startswith("http://")},
                retry_config={
                    "max_retries": _RETRIES,
                    "retry_timeout": timedelta(seconds=_RETRY_SECONDS),
                },
            )

    async def write(self, blob_id: str, chunks: AsyncIterable[bytes]) -> None:
        """One part is sent while the next is gathered."""
        sending: asyncio.Task[None] | None = None
        try:
            number = 0
            async for part in in_pieces(chunks, PART_BYTES):
                if sending:
                    await sending
                sending = asyncio.create_task(self._put(_key(blob_id, number), part))
                number += 1
            if sending:
                await sending
        finally:
            if sending and not sending.cancel() and not sending.cancelled():
                sending.exception()  # Otherwise asyncio logs a failure that nobody has awaited.

    async def read(self, blob_id: str, start: int, end: int) -> AsyncGenerator[bytes]:
        """Each part is fetched whole, so a slow reader leaves no request open to time out."""
        for first in range(start - start % PART_BYTES, end, PART_BYTES):
            begin, stop = max(start - first, 0), min(end - first, PART_BYTES)
            key, part = _key(blob_id, first // PART_BYTES), memoryview(b"")
            with self._as_store_errors(), contextlib.suppress(FileNotFoundError):
                part = memoryview(await self._store.get_range_async(key, start=begin, end=stop))
            if len(part) < stop - begin:
                raise MissingBytesError(blob_id, self._url)
            for offset in range(0, len(part), CHUNK_BYTES):
                yield bytes(part[offset : offset + CHUNK_BYTES])

    async def delete(self, blob_id: str) -> None:
        with self._as_store_errors():
            keys = [each["path"] for each in await self._store.list(blob_id).collect_async()]
            if keys:
                await self._store.delete_async(keys)

    async def _put(self, key: str, part: bytes) -> None:
        with self._as_store_errors():
            await self._store.put_async(key, part, use_multipart=False)

    @contextlib.contextmanager
    def _as_store_errors(self) -> Iterator[None]:
        try:
            yield
        except (BaseError, OSError, ValueError) as error:
            raise StoreError(f"cannot use the blobs in {self._url}: {_cause(error)}") from None


def _key(blob_id: str, number: int) -> str:
    return f"{blob_id}/{number:06}"


def _cause(error: Exception) -> str:
    """S3's answer to a bad signature quotes the key's id and the session token."""
    text = str(error)
    if code := re.search(r"<Code>(\w+)</Code>", text):
        return f"S3 answered {code[1]}"
    line = text.partition("\n")[0]
    for name in credential_variables():
        line = line.replace(os.environ[name], name)
    return line
