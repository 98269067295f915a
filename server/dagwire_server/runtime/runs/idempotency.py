"""Request ids: what makes two requests the same."""

import asyncio
import hashlib
from collections.abc import Callable

import msgspec

from dagwire_server.base.errors import RequestIdReusedError
from dagwire_server.base.values import quote
from dagwire_server.store.idempotency import IdempotencyRecord

# The order of an object's keys means nothing, and many languages cannot even keep it.
_encode_sorted = msgspec.json.Encoder(order="deterministic").encode


def fingerprint(content: object) -> bytes:
    return hashlib.sha256(_encode_sorted(content)).digest()


def idempotency_record(request_id: str, content: object, subject: str = "") -> IdempotencyRecord:
    return IdempotencyRecord(request_id, fingerprint(content), subject)


def check_same(holder: IdempotencyRecord, idempotency: IdempotencyRecord) -> IdempotencyRecord:
    """Gives `holder`, the record that has the request id, if it is for the same request."""
    if holder.fingerprint != idempotency.fingerprint:
        # The server may have put lines of its own before what the caller sent.
        given = idempotency.request_id.rpartition("\n")[2]
        message = f"request_id {quote(given)} was already used for other content"
        raise RequestIdReusedError(message)
    return holder


class RequestLocks:
    """The request ids of commands that have no record in the store yet, but may soon."""

    def __init__(self) -> None:
        self._held: dict[str, asyncio.Event] = {}

    async def take(self, request_id: str) -> Callable[[], None]:
        """Wait for the id to be free. Gives what frees it again."""
        if not request_id:
            return lambda: None
        while held := self._held.get(request_id):
            await held.wait()
        self._held[request_id] = asyncio.Event()
        return lambda: self._held.pop(request_id).set()
