"""Parses a binary request, unless it has so many fields that it would not fit in memory."""

import asyncio
from typing import Any

from google.protobuf.message import DecodeError, Message

from dagwire_server.base.errors import InvalidRequestError
from dagwire_server.base.limits import Limits
from dagwire_server.graph.value_memory import most_value_memory

_FIELD_BYTES = 128
"""An empty node takes two bytes on the wire, and about this many once it is parsed."""
_VARINT, _LENGTH_DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
"""By wire type."""


async def parse(data: bytes, kind: type[Message], limits: Limits) -> Message:
    """Raises InvalidRequestError."""
    most = most_value_memory(limits) // _FIELD_BYTES
    if len(data) > 2 * most and await asyncio.to_thread(_has_more, data, kind.DESCRIPTOR, most):
        raise InvalidRequestError(
            f"the request has over {most:,} fields, which is too many for the limit of "
            f"{limits.memory_bytes:,} bytes (memory_bytes)"
        )
    try:
        return kind.FromString(data)
    except DecodeError as error:
        raise InvalidRequestError(str(error)) from None


def _has_more(data: bytes, described: Any, most: int) -> bool:
    """Whether the message, with those inside it, has more fields. The parser finds any damage."""
    inside, at = [(len(data), described.fields_by_number)], 0
    for _ in range(most):
        while inside and at >= inside[-1][0]:
            inside.pop()
        if not inside:
            return False
        tag, at = _varint(data, at)
        if (wire_type := tag & 7) == _VARINT:
            _, at = _varint(data, at)
        elif wire_type == _LENGTH_DELIMITED:
            length, at = _varint(data, at)
            field = inside[-1][1].get(tag >> 3) if tag < 2**32 else None
            if not (field and field.message_type):
                at += length
            elif length:
                inside.append((min(at + length, len(data)), field.message_type.fields_by_number))
        else:
            at += _FIXED_BYTES.get(wire_type, 0)
    return True


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Gives the number, and where it ends."""
    number = shift = 0
    for byte in data[at : at + 10]:
        number |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if byte < 0x80:
            break
    return number, at
