"""Checks values against JSON Schemas."""

from collections.abc import Iterator, Sized
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from dagwire.execution.values import Json, Location, encode, format_location, shorten

if TYPE_CHECKING:
    from jsonschema_rs import ValidationError

_MISMATCHES_PER_VALUE = 100
_MOST_REPORT_BYTES = 4_000_000
"""The validator builds every error before it gives one, and each may copy most of the schema."""
_BOUNDS_ON_LENGTH = {"maxItems", "maxLength", "maxProperties"}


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


class Schema:
    def __init__(self, schema: Json) -> None:
        import jsonschema_rs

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


def _as_mismatch(error: ValidationError) -> Mismatch:
    message, keyword = shorten(error.message, 512), error.kind.name
    if keyword in _BOUNDS_ON_LENGTH and isinstance(error.instance, Sized):
        message += f": it has {len(error.instance):,}"
    unexpected = getattr(error.kind, "unexpected", [])
    return Mismatch(tuple(error.instance_path), keyword, message, unexpected)
