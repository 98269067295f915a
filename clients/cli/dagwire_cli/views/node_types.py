"""Node types, with their JSON Schemas put into words."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from dagwire import NodeType
from dagwire_cli.views.text import first_line, indented, table


def overview(types: Iterable[NodeType]) -> Iterator[str]:
    rows = [(each.name, _status_cells(each) + first_line(each.description)) for each in types]
    return table([("TYPE", "DESCRIPTION"), *rows])


def manual(node_type: NodeType) -> Iterator[str]:
    traits = [name for name in ("pure", "blocking", "idempotent") if getattr(node_type, name)]
    yield node_type.name + (f" ({', '.join(traits)})" if traits else "")
    yield from indented(node_type.description)
    if node_type.disabled_reason:
        yield f"  disabled: {node_type.disabled_reason}"
    if node_type.remote:
        yield "  served by workers: its nodes wait while there are none"
    yield from _section("params", node_type.params_schema or {}, mark_required=True)
    yield from _section("output", node_type.output_schema or {}, mark_required=False)


def summary(schema: Any, required: bool) -> str:
    """One value's schema, in a line."""
    return f"{_kind(schema)} {_notes(schema, required)}".strip()


def _status_cells(node_type: NodeType) -> str:
    if node_type.disabled_reason:
        return "(disabled) "
    return "(on workers) " if node_type.remote else ""


def _section(title: str, schema: dict[str, Any], mark_required: bool) -> Iterator[str]:
    yield ""
    if not schema.get("properties"):
        yield f"{title}: {_kind(schema)}"
        return
    yield f"{title}:"
    required = schema.get("required", ()) if mark_required else ()
    rows = [
        (f"  {name}", _kind(member), _notes(member, name in required))
        for name, member in schema["properties"].items()
    ]
    yield from table(rows)


def _notes(schema: Any, required: bool) -> str:
    fields = schema if isinstance(schema, dict) else {}
    notes = ["(required)"] if required else []
    notes += fields.get("description", "").split()
    if fields.get("default") not in (None, "", [], {}):
        notes.append(f"(default: {json.dumps(fields['default'])})")
    return " ".join(notes)


def _kind(schema: Any) -> str:
    match schema:
        case {"enum": values}:
            return " | ".join(
                each if isinstance(each, str) else json.dumps(each) for each in values
            )
        case {"anyOf": choices} | {"oneOf": choices}:
            return " | ".join(map(_kind, choices))
        case {"$ref": str(reference)}:
            return reference.rpartition("/")[2]
        case {"type": "array", "items": items}:
            return f"array[{_kind(items)}]"
        case {"type": str(name)}:
            return name
        case {"type": list(names)}:
            return " | ".join(names)
    return "any"
