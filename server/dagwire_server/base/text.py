"""Turns an operator's file, or a request's body, into text."""

from pathlib import Path

_ENCODING = "utf-8-sig"
"""UTF-8, with or without the byte order mark that editors on Windows add."""


def decode_text(data: bytes | bytearray, errors: str = "strict") -> str:
    return data.decode(_ENCODING, errors)


def read_text(path: Path) -> str:
    """Every kind of line ending becomes a newline."""
    return path.read_text(_ENCODING)
