"""Connect's two encodings of a message.

The library calls a codec on the event loop, which a large JSON body would hold for seconds. So its
codecs only pass bytes along, and the endpoints call `read` and `write`, which can use a thread.
"""

import asyncio
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from google.protobuf import json_format
from google.protobuf.message import Message

from dagwire_server.api.buffers import parsing
from dagwire_server.base.errors import InvalidRequestError
from dagwire_server.base.limits import INLINE_PARSE_BYTES, Limits
from dagwire_server.base.text import decode_text
from dagwire_server.base.values import Json, encode, quote
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.graph.text import parse_json_field

# Protobuf's parser also lets out whatever a value of the wrong type happens to raise.
_UNREADABLE = (InvalidGraphError, json_format.ParseError, ValueError, TypeError, OverflowError)


class Body(NamedTuple):
    codec: Codec
    data: bytearray

    async def read(self, kind: type[Message]) -> Message:
        """This empties `data`, which the library keeps until the call has ended."""
        return await self.codec.read(self.data.take_bytes(), kind)


class Codec(ABC):
    def __init__(self, limits: Limits) -> None:
        self._limits = limits

    def decode(self, data: bytes | bytearray, message_class: object) -> Body:
        return Body(self, data if isinstance(data, bytearray) else bytearray(data))

    def encode(self, message: bytes) -> bytes:
        return message

    @abstractmethod
    def name(self) -> str: ...

    @abstractmethod
    async def read(self, data: bytes, kind: type[Message]) -> Message: ...

    @abstractmethod
    async def write(self, response: Message | bytes, kind: type[Message]) -> bytes:
        """WatchEvents gives its responses serialised."""


class BinaryCodec(Codec):
    def name(self) -> str:
        return "proto"

    async def read(self, data: bytes, kind: type[Message]) -> Message:
        return await parsing.parse(data, kind, self._limits)

    async def write(self, response: Message | bytes, kind: type[Message]) -> bytes:
        return response if isinstance(response, bytes) else response.SerializeToString()


class JsonCodec(Codec):
    def __init__(self, limits: Limits) -> None:
        super().__init__(limits)
        self._encoding = asyncio.Lock()
        """More threads would be no faster, and each would take Python's lock from the loop."""

    def name(self) -> str:
        return "json"

    async def read(self, data: bytes, kind: type[Message]) -> Message:
        def parse() -> Message:
            value = parse_json_field(decode_text(data) or "{}", "the body", self._limits)
            _check_members(value, kind.DESCRIPTOR)
            long_texts = _take_long_texts(value, kind.DESCRIPTOR)
            message = json_format.ParseDict(value, kind())
            for name, text in long_texts.items():
                setattr(message, name, text)
            return message

        try:
            return parse() if len(data) <= INLINE_PARSE_BYTES else await asyncio.to_thread(parse)
        except _UNREADABLE as error:
            raise InvalidRequestError(str(error)) from None

    async def write(self, response: Message | bytes, kind: type[Message]) -> bytes:
        def convert() -> bytes:
            message = kind.FromString(response) if isinstance(response, bytes) else response
            return encode(json_format.MessageToDict(message))

        if size_of(response) <= INLINE_PARSE_BYTES:
            return convert()
        async with self._encoding:
            return await asyncio.to_thread(convert)


def size_of(response: Message | bytes) -> int:
    return len(response) if isinstance(response, bytes) else response.ByteSize()


def _take_long_texts(members: dict[str, Json], described: Any) -> dict[str, str]:
    """Protobuf's parser would hold every thread while it searches them for bad surrogates."""
    taken = {}
    for field in described.fields:
        for key in field.name, field.json_name:
            is_long = isinstance(text := members.get(key), str) and len(text) > INLINE_PARSE_BYTES
            if is_long and field.type == field.TYPE_STRING and not field.is_repeated:
                taken[field.name], members[key] = members[key], ""
    return taken


def _check_members(value: Json, described: Any) -> None:
    """Refuse what protobuf's parser would guess at.

    It takes `[]` for a message and `true` for an enum, and lets `dependsOn` replace `depends_on`.
    """
    if not isinstance(value, dict):
        raise InvalidRequestError(f"a {described.name} must be a JSON object")
    for key, member in value.items():
        field = described.fields_by_name.get(key) or described.fields_by_camelcase_name.get(key)
        if field is None:
            continue
        if key != field.name and field.name in value:
            raise InvalidRequestError(f"{quote(key)} and {quote(field.name)} are the same field")
        if isinstance(member, bool) and field.type != field.TYPE_BOOL:
            raise InvalidRequestError(f"{quote(key)} does not take true or false")
        is_text = field.type == field.TYPE_STRING and not field.is_repeated
        if is_text and isinstance(member, dict | list):
            instead = (
                ', or use "graph"'
                if key == "document" and "graph" in described.fields_by_name
                else ""
            )
            raise InvalidRequestError(f"{quote(key)} is text: put its JSON in a string{instead}")
        inner = field.message_type
        if inner and member is not None and not inner.GetOptions().map_entry:
            for item in member if field.is_repeated and isinstance(member, list) else [member]:
                _check_members(item, inner)
