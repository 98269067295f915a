"""Blobs' ids, and how they are found in what is stored.

A search may find too much, since an id that belongs to no blob is ignored.
"""

import re
import secrets
from collections.abc import Iterable

BLOB_ID = re.compile(r"[0-9a-f]{32}")
# The backslashes are those of JSON that has been put into a JSON string.
_IN_JSON = re.compile(rb'\$blob[\\"\s]++:(?:\\++[nrt]|[\\"\s])++([0-9a-f]{32})')


def new_blob_id() -> str:
    return secrets.token_hex(16)


def ids_in_json(texts: Iterable[bytes]) -> set[str]:
    """Each text is JSON, or protobuf that holds JSON."""
    return {each.decode() for text in texts if b"$blob" in text for each in _IN_JSON.findall(text)}


def ids_in_document(document: str) -> set[str]:
    """YAML can put comments, tags and aliases between a key and its value, so any id counts."""
    return set(re.findall(rf"\b{BLOB_ID.pattern}\b", document))
