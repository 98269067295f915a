"""From JSON or YAML text to plain values."""

import json
import re
from typing import TYPE_CHECKING, NoReturn

from dagwire_server.base.limits import Limits, over_limit
from dagwire_server.base.text import decode_text
from dagwire_server.base.values import Json, encode, quote, shorten
from dagwire_server.graph.faults import Fault, InvalidGraphError
from dagwire_server.graph.unreadable import UnreadableError, integer_too_long, too_deep
from dagwire_server.graph.value_memory import check_json

if TYPE_CHECKING:
    from dagwire_server.graph.yaml_reader import NumberTexts

_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
_MEANT_AS_JSON = re.compile(r'\s*\{\s*"')


def parse_document(text: str, limits: Limits) -> tuple[Json, NumberTexts]:
    """Text that opens as JSON does must be JSON: YAML would take its typos for strings."""
    try:
        size = len(text)
        if not text.isascii():
            # A client may have read the file without dropping its byte order mark.
            size, text = len(data := text.encode()), decode_text(data)
        if size > (limit := limits.document_bytes):
            message = over_limit("the document's size", size, limit, "document_bytes")
            raise UnreadableError(message, "split the graph", "LIMIT_EXCEEDED")
        if _MEANT_AS_JSON.match(text):
            return _parse_json(text, limits), {}

        from dagwire_server.graph.yaml_reader import read_yaml

        return read_yaml(text, limits)
    except UnreadableError as error:
        raise InvalidGraphError(
            Fault(error.reason, "", shorten(error.message), error.hint)
        ) from None


def parse_json_field(text: str, field: str, limits: Limits) -> Json:
    """Read one of the API's `_json` fields, in which empty means absent."""
    try:
        return _parse_json(text, limits) if text else None
    except UnreadableError as error:
        fault = Fault(error.reason, field, f"{field}: {error.message}", error.hint)
        raise InvalidGraphError(fault) from None


def _object_without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    members = dict(pairs)
    if len(members) < len(pairs):
        owner = members.get("id")
        where = f" in {quote(owner)}" if isinstance(owner, str) else ""
        repeated = next(key for key, _ in pairs if members.pop(key, pairs) is pairs)
        raise UnreadableError(f"the key {quote(repeated)} is repeated{where}", "give each key once")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise UnreadableError(f"{name} is not a JSON value", "write a number, a string or null")


# The standard parser, since the faster ones let the last of two equal keys win in silence.
_decode_json = json.JSONDecoder(
    object_pairs_hook=_object_without_repeats, parse_constant=_refuse_constant
).decode


def _parse_json(text: str, limits: Limits) -> Json:
    check_json(text, limits)
    try:
        value = _decode_json(text)
        if _SURROGATE_ESCAPE.search(text):
            encode(value)
    except RecursionError:
        raise too_deep(limits) from None
    except UnicodeEncodeError:
        message = "a string holds half of a surrogate pair"
        raise UnreadableError(message, "write the whole character") from None
    except json.JSONDecodeError as error:
        raise UnreadableError(
            f"invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}",
            "check the commas, quotes and brackets there; JSON has no comments",
        ) from None
    except ValueError:
        raise integer_too_long() from None
    return value
