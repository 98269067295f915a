"""The one place where the SDK and the command turn a file's bytes into text."""

import json


def decode_text(content: bytes) -> str:
    """Reads UTF-8, UTF-16 or UTF-32, with or without a byte order mark."""
    return content.decode(json.detect_encoding(content))
