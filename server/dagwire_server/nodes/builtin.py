"""What the built-in types are made of: their description, their schemas and their failures."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import msgspec

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base import values
from dagwire_server.base.limits import Limits, over_limit
from dagwire_server.base.values import Json
from dagwire_server.graph.catalogue import UNKNOWN, Objection, TypeInfo

SCALAR: Json = {"type": ["string", "number", "boolean"]}
"""The schema of a value that is used as text. A template keeps its type, so it may be a number."""


@dataclass(frozen=True, slots=True)
class Builtin:
    info: TypeInfo
    call: Callable[[NodeContext], Any] | None = None
    """The handler. A pure type has none."""


def object_schema(required: Sequence[str] = (), /, **properties: Json) -> Json:
    """The schema of an object with these properties and no others."""
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return {**schema, "required": list(required)} if required else schema


def described(kind: str | None, description: str, **keywords: Json) -> Json:
    """The schema of one property. A `kind` of None is any JSON."""
    return {**({"type": kind} if kind else {}), "description": description, **keywords}


def known(params: Json, name: str) -> Json:
    """A param under review, or None if it is absent or still a template."""
    value = params.get(name)
    return None if value is UNKNOWN else value


def as_text(value: Json) -> str:
    return value if isinstance(value, str) else values.encode(value).decode()


def with_json(output: dict[str, Json], text: str) -> dict[str, Json]:
    """Add `json` to an output if the text is JSON."""
    with suppress(msgspec.DecodeError, RecursionError):
        output["json"] = values.decode(text.removeprefix("\ufeff"))
    return output


class ObjectionError(NodeError):
    """An objection on its way up: a review returns it, and in a handler it fails the node."""

    def __init__(self, param: str, message: str, hint: str, reason: str = "INVALID_PARAMS") -> None:
        super().__init__(f"{message}: {hint}", reason=reason, retryable=False)
        self.objection = Objection(param, message, hint, reason)


class NotAllowedError(ObjectionError):
    """The operator's policy forbids it. The message names the flag."""

    def __init__(self, param: str, message: str, hint: str) -> None:
        super().__init__(param, message, hint, "NOT_ALLOWED")


def review_by(check: Callable[[Json], object]) -> Callable[[Json], Objection | None]:
    """Make a review of a check that raises, so that a handler can share the check."""

    def review(params: Json) -> Objection | None:
        try:
            check(params)
        except ObjectionError as error:
            return error.objection
        return None

    return review


def check_size(what: str, size: int, limits: Limits) -> None:
    if size > limits.value_bytes:
        message = over_limit(what, size, limits.value_bytes, "value_bytes")
        raise NodeError(message, reason="LIMIT_EXCEEDED", retryable=False)


def check_size_with_json(output: dict[str, Json], source: str, limits: Limits) -> None:
    """The engine would refuse it too, but could not say why half of the limit is too much."""
    if "json" in output:
        what = f"the size of the output, which holds {source} both as text and parsed as json,"
        with suppress(RecursionError):  # The engine reports the nesting.
            check_size(what, len(values.encode(output)), limits)
