"""Checks values against JSON Schemas, which may come from a plan and so are not trusted."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple, NoReturn

from dagwire_server.values import Json, Location, shorten

_MISMATCHES_PER_VALUE = 100


class InvalidSchemaError(ValueError):
    pass


class Mismatch(NamedTuple):
    location: Location
    keyword: str
    message: str
    unexpected: list[str]
    """The keys that `additionalProperties` refused."""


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

    def mismatches(self, value: Json) -> Iterator[Mismatch]:
        if self.accepts(value):
            return
        for error in islice(self._validator.iter_errors(value), _MISMATCHES_PER_VALUE):
            message = shorten(error.message, 512)
            unexpected = getattr(error.kind, "unexpected", [])
            yield Mismatch(tuple(error.instance_path), error.kind.name, message, unexpected)
