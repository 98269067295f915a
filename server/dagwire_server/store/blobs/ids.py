"""Blobs' ids, and how they are found in what is stored.

A search may find too much, since an id that belongs to no blob is ignored.
"""

import re
import secrets
from collections.abc import Iterable

from dagwire_server.base.blob_ids import BLOB_ID as BLOB_ID
from dagwire_server.base.limits import KIB

BLOB_KEY = b"$blob"
_SMALL_PLAN_BYTES = 64 * KIB
# Marking the digits and finding the marks is many times faster than a regular expression.
_MARK_DIGITS = bytes(ord("x" if byte in b"0123456789abcdef" else " ") for byte in range(256))
_MARKED_ID = b" " + b"x" * 32 + b" "
# The backslashes are those of JSON that has been put into a JSON string.
_IN_JSON = re.compile(rb'\$blob[\\"\s]++:(?:\\++[nrt]|[\\"\s])++([0-9a-f]{32})')


def new_blob_id() -> str:
    return secrets.token_hex(16)


def ids_in_json(texts: Iterable[bytes]) -> set[str]:
    """Each text is JSON, or protobuf that holds JSON."""
    return {each.decode() for text in texts if _has_key(text) for each in _IN_JSON.findall(text)}


def ids_in_document(document: str) -> set[str]:
    """YAML can put comments, tags and aliases between a key and its value, so any id counts."""
    return _bare_ids(document.encode(errors="replace"))


def ids_in_plan(plan: bytes) -> set[str]:
    """An expression can make a file of any id in the graph or its input.

    A large plan that never says `$blob` is not searched, since it may hold a million hashes.
    """
    return _bare_ids(plan) if len(plan) <= _SMALL_PLAN_BYTES or _has_key(plan) else set()


def _has_key(text: bytes) -> bool:
    """Finding one byte is many times faster than finding several, and most texts lack it."""
    return BLOB_KEY[0] in text and BLOB_KEY in text


def _bare_ids(text: bytes) -> set[str]:
    marks, found, start = b" %b " % text.translate(_MARK_DIGITS), set(), -1
    while (start := marks.find(_MARKED_ID, start + 1)) >= 0:
        found.add(text[start : start + 32].decode())
    return found
