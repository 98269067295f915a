"""Refuses a text whose values would not fit in memory, before they are made into objects."""

from dagwire_server.base.limits import MIB, Limits
from dagwire_server.graph.unreadable import UnreadableError

MOST_BYTES_PER_CHAR = 64
_BYTES_FOR = {"{": 100, "[": 64, ",": 24, ":": 32}
"""About what the objects behind each mark take, apart from the characters of their strings."""
STRING_BYTES, CONTAINER_BYTES = 48, 124
_CHUNK_CHARS = MIB // 4


def most_value_memory(limits: Limits) -> int:
    """For the values of one text. What is then made of them needs as much again."""
    return limits.memory_bytes // 3


def too_many_values(limits: Limits) -> UnreadableError:
    message = (
        "it has too many values: in memory they would take over a third of the limit of "
        f"{limits.memory_bytes:,} bytes (memory_bytes)"
    )
    return UnreadableError(message, "split it, or pass the data as a file", "LIMIT_EXCEEDED")


def check_json(text: str, limits: Limits) -> None:
    """Raises UnreadableError. It goes a chunk at a time, so that other threads run meanwhile."""
    room = most_value_memory(limits)
    if len(text) * MOST_BYTES_PER_CHAR <= room:
        return
    in_string, escape = False, ""
    for start in range(0, len(text), _CHUNK_CHARS):
        chunk = (escape + text[start : start + _CHUNK_CHARS]).replace("\\\\", "")
        escape = "\\" if chunk.endswith("\\") else ""
        pieces = chunk.replace('\\"', "").split('"')
        outside = "".join(pieces[in_string::2])
        in_string ^= len(pieces) % 2 == 0
        room -= sum(size * outside.count(mark) for mark, size in _BYTES_FOR.items())
        # The parser shares the keys that repeat, so only the other strings count.
        room -= STRING_BYTES * max(len(pieces) // 2 - outside.count(":"), 0)
        if room < 0:
            raise too_many_values(limits)
