"""From JSON or YAML text to plain values."""

import json
import re
import sys
from typing import Any, NoReturn

from dagwire_server.graph.faults import Fault, InvalidGraphError
from dagwire_server.limits import Limits, over_limit
from dagwire_server.values import Json, encode, quote, shorten

# The levels of a document above a node's params.
_DOCUMENT_DEPTH = 3
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")
# The YAML parser recurses on the C stack, and a block can only nest as deep as it is indented.
_DEEP_BLOCK = re.compile(r"(?:^|[\r\n])(?:[ \t]|[-?:](?=[ \t])){2000}")
_ANCHOR = re.compile(r"(?:^|[\s\[{,:])&[^\s&]")
_ALIAS_COPIES = 1_000_000
_ALIAS_GROWTH = 16
_YAML_POSITION = re.compile(r"line \d+, column \d+")


class _UnreadableError(Exception):
    def __init__(self, message: str, hint: str, reason: str = "INVALID_DOCUMENT") -> None:
        self.message, self.hint, self.reason = message, hint, reason


def parse_document(text: str, limits: Limits) -> Json:
    """JSON is YAML too, but its own parser is several times faster and words its errors better."""
    try:
        size = len(text) if text.isascii() else len(text.encode())
        if size > limits.document_bytes:
            message = over_limit(
                "the document's size", size, limits.document_bytes, "document_bytes"
            )
            raise _UnreadableError(message, "split the graph", "LIMIT_EXCEEDED")
        text = text.removeprefix("\ufeff")
        try:
            return _parse_json(text, limits)
        except json.JSONDecodeError as not_json:
            return _parse_yaml(text, limits, not_json)
    except _UnreadableError as error:
        raise InvalidGraphError(Fault(error.reason, "", error.message, error.hint)) from None


def parse_json_field(text: str, field: str, limits: Limits) -> Json:
    """Read one of the API's `_json` fields, in which empty means absent."""
    try:
        return _parse_json(text.removeprefix("\ufeff"), limits) if text else None
    except json.JSONDecodeError as error:
        problem = _json_syntax_error(error)
    except _UnreadableError as error:
        problem = error
    raise InvalidGraphError(
        Fault(problem.reason, field, f"{field}: {problem.message}", problem.hint)
    )


def _object_without_repeats(pairs: list[tuple[str, Json]]) -> dict[str, Json]:
    members = dict(pairs)
    if len(members) < len(pairs):
        repeated = next(key for key, _ in pairs if members.pop(key, pairs) is pairs)
        owner = dict(pairs).get("id")
        raise _repeated_key(repeated, f" in {quote(owner)}" if isinstance(owner, str) else "")
    return members


def _refuse_constant(name: str) -> NoReturn:
    raise _UnreadableError(f"{name} is not a JSON value", "write a number, a string or null")


_decode_json = json.JSONDecoder(
    object_pairs_hook=_object_without_repeats, parse_constant=_refuse_constant
).decode


def _parse_json(text: str, limits: Limits) -> Json:
    try:
        value = _decode_json(text)
        if _SURROGATE_ESCAPE.search(text):
            encode(value)
    except RecursionError:
        raise _too_deep(limits) from None
    except UnicodeEncodeError:
        raise _UnreadableError(
            "a string holds half of a surrogate pair", "write the whole character"
        ) from None
    except json.JSONDecodeError:
        raise
    except ValueError:
        raise _integer_too_long() from None
    return value


def _parse_yaml(text: str, limits: Limits, not_json: json.JSONDecodeError) -> Json:
    import yaml_rs

    if _DEEP_BLOCK.search(text):
        raise _too_deep(limits)
    try:
        alias_limits = None
        if _ANCHOR.search(text):
            # Each use of an alias copies its strings, and the parser counts only the copies.
            unaliased = yaml_rs.loads(text.replace("*", "\u2217"), parse_datetime=False)
            copies = _ALIAS_GROWTH * limits.document_bytes // _longest_string(unaliased)
            alias_limits = yaml_rs.AliasLimits(max_total_replayed_events=min(copies, _ALIAS_COPIES))
        value = yaml_rs.loads(text, parse_datetime=False, alias_limits=alias_limits)
    except yaml_rs.YAMLDecodeError as error:
        if re.match(r'\s*\{\s*"', text):
            raise _json_syntax_error(not_json) from None
        raise _yaml_syntax_error(str(error)) from None
    except ValueError:
        raise _integer_too_long() from None
    return _to_json(value, limits.json_depth + _DOCUMENT_DEPTH, limits)


def _longest_string(value: Any) -> int:
    longest, pending = 1, [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            longest = max(longest, len(item))
        elif isinstance(item, dict):
            pending.extend(item.items())
        elif isinstance(item, (list, tuple, set)):
            pending.extend(item)
    return longest


def _to_json(value: Any, levels_left: int, limits: Limits) -> Json:
    """Apply merge keys, and make every key text."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if not levels_left:
        raise _too_deep(limits)
    if isinstance(value, list):
        return [_to_json(item, levels_left - 1, limits) for item in value]
    if not isinstance(value, dict):
        raise _UnreadableError(f"a YAML {type(value).__name__} is not JSON", "remove its !! tag")

    members: dict[str, Json] = {}
    for key, member in value.items():
        if not (key is None or isinstance(key, (str, int, float))):
            raise _UnreadableError(
                "a key is a list or a mapping", 'quote any value that starts with "{{" or "["'
            )
        name = key if isinstance(key, str) else encode(key).decode()
        if name in members:
            raise _repeated_key(name)
        members[name] = _to_json(member, levels_left - 1, limits)

    merged = members.get("<<")
    sources: list[Json] = merged if isinstance(merged, list) else [merged]
    if all(isinstance(source, dict) for source in sources):
        del members["<<"]
        for source in sources:
            members = {**source, **members}
    return members


def _json_syntax_error(error: json.JSONDecodeError) -> _UnreadableError:
    return _UnreadableError(
        f"invalid JSON at line {error.lineno}, column {error.colno}: {error.msg}",
        "check the commas, quotes and brackets there",
    )


def _yaml_syntax_error(report: str) -> _UnreadableError:
    # The middle of the report repeats the whole line, however long.
    position = _YAML_POSITION.search(report)
    where = f" at {position[0]}" if position else ""
    return _UnreadableError(
        f"invalid YAML{where}: {shorten(report.strip().splitlines()[-1], 256)}",
        'indent with spaces, give each key once, and quote text that holds ": " or "${{"',
    )


def _repeated_key(key: str, where: str = "") -> _UnreadableError:
    return _UnreadableError(f"the key {quote(key)} is repeated{where}", "give each key once")


def _too_deep(limits: Limits) -> _UnreadableError:
    message = f"the nesting is over the limit of {limits.json_depth:,} (json_depth)"
    return _UnreadableError(message, "flatten the value", "LIMIT_EXCEEDED")


def _integer_too_long() -> _UnreadableError:
    message = f"an integer is over the limit of {sys.get_int_max_str_digits():,} digits"
    return _UnreadableError(message, "pass it as a string", "LIMIT_EXCEEDED")
