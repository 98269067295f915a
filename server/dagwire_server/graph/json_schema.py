"""Checks values against JSON Schemas, which may come from a plan and so are not trusted."""

from collections.abc import Iterator, Sized
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, NoReturn
from urllib.parse import unquote

from dagwire_server.base.limits import SCHEMA_PARTS
from dagwire_server.base.values import Json, Location, encode, format_location, quote, shorten

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

_MISMATCHES_PER_VALUE = 100
_MOST_REPORT_BYTES = 4_000_000
"""The validator builds every error before it gives one, and each may copy most of the schema."""
_BOUNDS_ON_LENGTH = {"maxItems", "maxLength", "maxProperties"}
_MOVES_REFERENCES = {"$id", "$dynamicRef", "$recursiveRef"}


class InvalidSchemaError(ValueError):
    pass


class Mismatch(NamedTuple):
    location: Location
    keyword: str
    message: str
    unexpected: list[str]
    """The keys that `additionalProperties` refused."""

    def describe(self, root: str) -> str:
        """As in `params.args[0]: ...`, where `root` names the whole value."""
        return f"{format_location((root, *self.location))}: {self.message}"


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a schema may refer only to its own parts")


def _check_cost(schema: Json) -> None:
    """References let a short schema take exponential time, so count it with them written out."""
    pending, size = [(schema, 1)], 0
    while pending:
        part, weight = pending.pop()
        if (size := size + weight) > SCHEMA_PARTS:
            raise InvalidSchemaError(
                f"it refers to itself, or has over {SCHEMA_PARTS:,} parts once $refs are expanded"
            )
        if isinstance(part, list):
            pending += [(item, weight) for item in part]
        elif isinstance(part, dict):
            moves = _MOVES_REFERENCES - {"$id"} if part is schema else _MOVES_REFERENCES
            if keyword := next((k for k in moves if isinstance(part.get(k), str)), None):
                raise InvalidSchemaError(f"{keyword} is not supported there")
            # These have what lies under them checked a second time.
            weight *= 2 if part.keys() & {"unevaluatedProperties", "unevaluatedItems"} else 1
            pending += [(member, weight) for member in part.values()]
            if isinstance(reference := part.get("$ref"), str):
                pending.append((_follow(schema, reference), weight))


def _follow(schema: Json, reference: str) -> Json:
    start, *steps = unquote(reference).split("/")
    try:
        target = {"#": schema}[start]
        for step in steps:
            key = step.replace("~1", "/").replace("~0", "~")
            target = target[int(key) if isinstance(target, list) else key]
    except (LookupError, TypeError, ValueError):
        message = f'$ref {quote(reference)} is not the path of one of its parts, as "#/$defs/x" is'
        raise InvalidSchemaError(message) from None
    return target


class Schema:
    def __init__(self, schema: Json, *, from_plan: bool = False) -> None:
        import jsonschema_rs

        if from_plan:
            _check_cost(schema)
        try:
            # Messages leave the value out: it may be huge, or hold a secret.
            self._validator = jsonschema_rs.validator_for(
                schema,
                mask="the value",
                retriever=_refuse_to_fetch,
                pattern_options=jsonschema_rs.RegexOptions(),
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            raise InvalidSchemaError(shorten(str(error).partition("\n")[0], 512)) from None
        self.accepts = self._validator.is_valid
        self._schema = schema

    def mismatches(self, value: Json) -> Iterator[Mismatch]:
        """Where finding them all could be costly, it gives only one."""
        if self.accepts(value):
            return
        text, most_errors = encode(self._schema), encode(value).count(b",") + 1
        if most_errors * len(text) <= _MOST_REPORT_BYTES:
            errors = islice(self._validator.iter_errors(value), _MISMATCHES_PER_VALUE)
            yield from map(_as_mismatch, errors)
        elif b'"anyOf"' in text or b'"oneOf"' in text:  # One error holds those of every branch.
            yield Mismatch((), "anyOf", "the value does not fit, and is too large to say where", [])
        else:
            from jsonschema_rs import ValidationError

            try:
                self._validator.validate(value)
            except ValidationError as error:
                yield _as_mismatch(error)


def _as_mismatch(error: "ValidationError") -> Mismatch:
    message, keyword = shorten(error.message, 512), error.kind.name
    if keyword in _BOUNDS_ON_LENGTH and isinstance(error.instance, Sized):
        message += f": it has {len(error.instance):,}"
    unexpected = getattr(error.kind, "unexpected", [])
    return Mismatch(tuple(error.instance_path), keyword, message, unexpected)
