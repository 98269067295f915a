"""JSON Schemas, which may come from a plan and so are not trusted."""

from collections.abc import Iterator

from dagwire.execution import schema as unguarded
from dagwire.execution.schema import InvalidSchemaError, Mismatch
from dagwire_server.base.limits import SCHEMA_STEPS
from dagwire_server.base.values import Json, encode
from dagwire_server.graph.schema_cost import breadth, check_size, is_too_costly

__all__ = ["InvalidSchemaError", "Mismatch", "Schema"]

_NARROW = 16
"""With no more breadth than this, checking a value costs about as much as reading it."""


class Schema(unguarded.Schema):
    def __init__(self, schema: Json, *, from_plan: bool = False) -> None:
        if from_plan:
            check_size(schema)
        super().__init__(schema)
        self._breadth = breadth(schema)

    def mismatches(self, value: Json) -> Iterator[Mismatch]:
        """A value that would take too long to check does not fit."""
        may_be_costly = (
            self._breadth > _NARROW and self._breadth * len(encode(value)) > SCHEMA_STEPS
        )
        if may_be_costly and is_too_costly(self._schema, value):
            message = (
                f"checking it against the schema would pass the limit of {SCHEMA_STEPS:,} steps: "
                "send less, or give the schema fewer alternatives"
            )
            return iter([Mismatch((), "cost", message, [])])
        return super().mismatches(value)
