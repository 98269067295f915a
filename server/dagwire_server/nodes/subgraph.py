"""The `graph` type. It has no handler: its work is done by its children."""

from dagwire_server.base.limits import ID_CHARS
from dagwire_server.base.values import Json
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.nodes.builtin import (
    Builtin,
    ObjectionError,
    described,
    object_schema,
    review_by,
)

NAME = {"type": "string", "minLength": 1, "maxLength": ID_CHARS}
TEMPLATE = {"type": "string", "pattern": "^[^@]{1,200}(@[0-9]{1,9})?$"}


def one_of(first: str, second: str, params: Json) -> None:
    if (first in params) == (second in params):
        raise ObjectionError("", f"it needs either {first} or {second}", "give exactly one of them")


GRAPH = Builtin(
    TypeInfo(
        name="graph",
        description="Run a graph as this node's children. The output is that graph's.",
        params_schema=object_schema(
            graph={
                "description": "The graph, or one template that gives it as an object or as text.",
            },
            template={**TEMPLATE, "description": "A saved template: NAME or NAME@VERSION."},
            input=described("object", "The graph's input."),
            allow_types=described(
                "array", "The types beyond the pure ones that it may use.", items=NAME
            ),
            secrets=described("array", "The secrets that it may use.", items=NAME),
        ),
        idempotent=True,
        grows="graph",
        review=review_by(lambda params: one_of("graph", "template", params)),
    )
)
