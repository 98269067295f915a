"""JSON values: the one way that they are written, read and measured."""

import re
from typing import Any

import msgspec

from dagwire import to_json
from dagwire.execution.limits import MESSAGE_CHARS, AttemptLimits, over_limit

type Json = Any
"""None, bool, int, float, str, or a list or str-keyed dict of those."""

type Location = tuple[str | int, ...]
"""The keys and indexes that lead to a place inside a value."""


# The decoder counts a minus sign as a digit, and the encoder does not.
_DIGITS = 4300
_LONG_NEGATIVE = re.compile(rb"-[0-9]{%d}" % _DIGITS)


class InvalidValueError(ValueError):
    """The value cannot be written as JSON."""

    reason = "INVALID_OUTPUT"


class ValueTooLargeError(InvalidValueError):
    """The value is past a limit."""

    reason = "LIMIT_EXCEEDED"


decode = msgspec.json.Decoder().decode
encode = to_json.encode


def encode_checked(value: Any, what: str, limits: AttemptLimits) -> bytes:
    """Write a value from outside the engine. `what` names it, and its last word begins a path."""
    try:
        text = to_json.to_json(value, what.rpartition(" ")[2])
    except RecursionError:
        raise ValueTooLargeError(f"{what} contains itself or is nested too deeply") from None
    except to_json.NotJsonError as error:
        raise InvalidValueError(f"{what} cannot be written as JSON: {error}") from None
    if len(text) > limits.value_bytes:
        raise ValueTooLargeError(
            over_limit(f"the size of {what}", len(text), limits.value_bytes, "value_bytes")
        )
    if len(text) <= limits.json_depth and len(text) <= _DIGITS:
        return text
    if to_json.is_long_and_simple(value, len(text)) and limits.json_depth > to_json.SIMPLE_DEPTH:
        return text
    # These cheap tests on the text let most values skip both checks.
    if len(text) > limits.json_depth and text.count(b"[") + text.count(b"{") > limits.json_depth:
        check_depth(value, what, limits)
    if len(text) > _DIGITS and _LONG_NEGATIVE.search(text):
        _check_reads_back(text, what)
    return text


def _check_reads_back(text: bytes, what: str) -> None:
    try:
        decode(text)
    except msgspec.DecodeError:
        message = f"an integer in {what} is over the limit of {_DIGITS:,} characters"
        raise ValueTooLargeError(message) from None


def check_depth(value: Json, what: str, limits: AttemptLimits) -> None:
    depth = 0
    level = [value]
    while containers := [item for item in level if isinstance(item, (dict, list, tuple))]:
        depth += 1
        level = [
            member
            for item in containers
            for member in (item.values() if isinstance(item, dict) else item)
        ]
    if depth > limits.json_depth:
        raise ValueTooLargeError(
            over_limit(f"the nesting of {what}", depth, limits.json_depth, "json_depth")
        )


def quote(text: str) -> str:
    """A name inside a message."""
    return encode(shorten(text, 256)).decode()


CUT_MARK = re.compile(r"\.\.\. \([0-9,]+ more characters\)")


def shorten(text: str, limit: int = MESSAGE_CHARS) -> str:
    """A message that is safe to store: of bounded length, and valid Unicode."""
    if len(text) > limit:
        text = f"{text[:limit]}... ({len(text) - limit:,} more characters)"
    return text.encode(errors="backslashreplace").decode()


def format_location(location: Location) -> str:
    """As in `nodes[2].params.args[0]`."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in location)
    return "".join(steps).removeprefix(".")
