"""Checks values against JSON Schemas, which may come from a plan and so are not trusted."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, NoReturn
from urllib.parse import unquote

from dagwire_server.limits import SCHEMA_PARTS
from dagwire_server.values import Json, Location, format_location, quote, shorten

_MISMATCHES_PER_VALUE = 100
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

    def mismatches(self, value: Json) -> Iterator[Mismatch]:
        if self.accepts(value):
            return
        for error in islice(self._validator.iter_errors(value), _MISMATCHES_PER_VALUE):
            message = shorten(error.message, 512)
            unexpected = getattr(error.kind, "unexpected", [])
            yield Mismatch(tuple(error.instance_path), error.kind.name, message, unexpected)
