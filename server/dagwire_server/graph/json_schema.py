"""JSON Schemas, which may come from a plan and so are not trusted."""

from urllib.parse import unquote

from dagwire.execution import schema as unguarded
from dagwire.execution.schema import InvalidSchemaError, Mismatch
from dagwire_server.base.limits import SCHEMA_PARTS
from dagwire_server.base.values import Json, quote

__all__ = ["InvalidSchemaError", "Mismatch", "Schema"]

_MOVES_REFERENCES = {"$id", "$dynamicRef", "$recursiveRef"}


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
    except LookupError, TypeError, ValueError:
        message = f'$ref {quote(reference)} is not the path of one of its parts, as "#/$defs/x" is'
        raise InvalidSchemaError(message) from None
    return target


class Schema(unguarded.Schema):
    def __init__(self, schema: Json, *, from_plan: bool = False) -> None:
        if from_plan:
            _check_cost(schema)
        super().__init__(schema)
