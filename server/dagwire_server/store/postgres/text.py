"""PostgreSQL's text cannot hold NUL, so U+0000 and U+0001 are stored as pairs, in their order."""

from typing import Any


def escape(value: Any) -> Any:
    """Any argument of a statement."""
    if isinstance(value, str):
        return value.replace("\1", "\1\2").replace("\0", "\1\1")
    if isinstance(value, list | tuple) and value and isinstance(value[0], str | None):
        return [escape(item) if isinstance(item, str) else item for item in value]
    return value


def unescape(value: Any) -> Any:
    """Any column of a result."""
    if isinstance(value, str):
        return value.replace("\1\1", "\0").replace("\1\2", "\1")
    if isinstance(value, list | tuple):
        return [unescape(item) for item in value]
    return value
