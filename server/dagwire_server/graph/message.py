"""Turns a TaskGraph message into the document that it stands for, so that one reader checks both.

The conversion follows the descriptors, so a new field needs no code here.
"""

import functools
from collections.abc import Callable
from typing import Any

from google.protobuf.message import Message

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json
from dagwire_server.graph.text import parse_json_field

type _Converter = Callable[[Any, Limits, str], Json]
"""It takes a field's value, the limits and the field's path."""


def to_document(message: Message, limits: Limits, path: str = "") -> dict[str, Json]:
    document = {}
    for field, value in message.ListFields():
        key, convert = _conversion(field)
        document[key] = convert(value, limits, path + field.name) if convert else value
    return document


@functools.cache
def _conversion(field: Any) -> tuple[str, _Converter | None]:
    """The field's key in a document, and what converts its value unless that stays as it is."""
    if field.name == "complete_on_max":
        return "on_max", lambda *_: "complete"
    return field.name.removesuffix("_json").removesuffix("_ms"), _converter(field)


def _converter(field: Any) -> _Converter | None:
    if field.name.endswith("_json"):
        return lambda text, limits, path: parse_json_field(text, path, limits)
    if field.enum_type:
        # JOIN_ANY is "any". A number without a name stays a number, which the reader refuses.
        prefix = field.enum_type.values_by_number[0].name.removesuffix("UNSPECIFIED")
        values = field.enum_type.values
        words = {each.number: each.name.removeprefix(prefix).lower() for each in values}
        return lambda number, *_: words.get(number, number)
    if not field.message_type:
        return (lambda items, *_: list(items)) if field.is_repeated else None
    if field.message_type.GetOptions().map_entry:
        return lambda members, *_: dict(sorted(members.items()))
    if field.is_repeated:
        return lambda parts, limits, path: [
            to_document(part, limits, f"{path}[{at}].") for at, part in enumerate(parts)
        ]
    return lambda part, limits, path: to_document(part, limits, f"{path}.")
