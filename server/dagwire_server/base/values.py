"""JSON values. The SDK defines them, so that a worker writes and measures them as a server does."""

from dagwire.execution.values import (
    CUT_MARK,
    InvalidValueError,
    Json,
    Location,
    ValueTooLargeError,
    check_depth,
    decode,
    encode,
    encode_checked,
    format_location,
    quote,
    shorten,
)

__all__ = [
    "CUT_MARK",
    "InvalidValueError",
    "Json",
    "Location",
    "ValueTooLargeError",
    "check_depth",
    "decode",
    "encode",
    "encode_checked",
    "format_location",
    "quote",
    "shorten",
]
