"""The record by which a request that is sent twice takes effect once."""

from typing import NamedTuple


class IdempotencyRecord(NamedTuple):
    """Remembers a request, so that sending it again changes nothing."""

    request_id: str
    fingerprint: bytes
    subject: str = ""
    """The run that it is about, and is deleted with, or else its result."""
