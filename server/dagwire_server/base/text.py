"""Turns the bytes of an operator's file, or of a request's body, into text."""


def decode_text(data: bytes | bytearray, errors: str = "strict") -> str:
    """UTF-8, with or without the byte order mark that editors on Windows add."""
    return data.decode("utf-8-sig", errors)
