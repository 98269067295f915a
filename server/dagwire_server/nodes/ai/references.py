"""Walks a tool's JSON Schema, and keeps its local `$ref`s whole while it is changed."""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from urllib.parse import unquote

from dagwire_server.base.values import Json

ONE_SCHEMA = (
    "items",
    "additionalProperties",
    "not",
    "if",
    "then",
    "else",
    "contains",
    "propertyNames",
    "additionalItems",
    "unevaluatedItems",
    "unevaluatedProperties",
)
SCHEMA_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
NAMED_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "$defs", "definitions")
_OTHER_KEYWORDS = (
    *("type", "title", "description", "required", "default", "examples", "enum", "const"),
    *("minProperties", "maxProperties", "dependencies", "dependentRequired", "deprecated"),
)
_DEFINITION = re.compile(r"#/\$defs/[^/]+")


def misplaced_argument(schema: Json) -> str:
    """The first name in a schema such as `{x: {type: string}}`, which lacks its `properties`."""
    if "properties" in schema:
        return ""
    keywords = (*ONE_SCHEMA, *SCHEMA_LISTS, *NAMED_SCHEMAS, *_OTHER_KEYWORDS)
    return next((key for key in schema if not (key in keywords or key.startswith(("$", "x-")))), "")


def resolve(reference: Json, root: Json) -> Json:
    """None unless it points at a part of `root`."""
    if isinstance(reference, str) and reference.partition("/")[0] == "#":
        with suppress(LookupError, TypeError, ValueError):
            for step in unquote(reference).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                root = root[int(key) if isinstance(root, list) else key]
            return root if isinstance(root, dict | bool) else None
    return None


def map_children(schema: Json, change: Callable[[Json], Json]) -> Json:
    """A copy in which each schema directly inside it is changed."""
    changed = dict(schema)
    for keyword, value in schema.items():
        if keyword in NAMED_SCHEMAS and isinstance(value, dict):
            changed[keyword] = {name: change(each) for name, each in value.items()}
        elif keyword in ONE_SCHEMA or keyword in SCHEMA_LISTS:
            changed[keyword] = [*map(change, value)] if isinstance(value, list) else change(value)
    return changed


def with_targets_in_defs(root: Json) -> Json:
    """The same schema, in which every reference that resolves names a member of `$defs`."""
    given = root.get("$defs") if isinstance(root.get("$defs"), dict) else {}
    free_names = (name for number in count(1) if (name := f"ref{number}") not in given)
    names: dict[str, str] = {}
    pending: list[tuple[str, Json]] = []

    def redirect(schema: Json) -> Json:
        if not isinstance(schema, dict):
            return schema
        schema, reference = map_children(schema, redirect), schema.get("$ref")
        if (target := resolve(reference, root)) is None or _DEFINITION.fullmatch(reference):
            return schema
        if reference not in names:
            names[reference] = next(free_names)
            pending.append((names[reference], target))
        return schema | {"$ref": f"#/$defs/{names[reference]}"}

    moved = redirect(root)
    definitions = moved["$defs"] if given else {}
    while pending:
        name, target = pending.pop()
        if target is root:
            target = {k: v for k, v in root.items() if k not in ("$defs", "$id", "$schema")}
        definitions[name] = redirect(target)
    if not names:
        return root
    moved.pop("definitions", None)  # Nothing refers to them any more.
    return moved | {"$defs": definitions}
