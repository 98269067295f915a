"""From plain values to a GraphSpec, with a fault for every field that does not fit."""

import re
import typing
from typing import Any

import msgspec

from dagwire_server.base.limits import Limits, over_limit
from dagwire_server.base.values import Json, Location, quote, shorten
from dagwire_server.graph.aliases import canonical, written_nodes
from dagwire_server.graph.faults import Fault, Faults, InvalidGraphError
from dagwire_server.graph.spec import (
    EdgeSpec,
    GraphSpec,
    NodeSpec,
)
from dagwire_server.graph.spec_fields import fields_of, list_fields, object_fields

_NOUNS: dict[type[msgspec.Struct], str] = {
    GraphSpec: "a graph",
    NodeSpec: "a node",
    EdgeSpec: "an edge",
}
# What other engines call these; too unlike ours for a spelling suggestion to find.
_USUAL_MISTAKES = {
    **dict.fromkeys(["needs", "after", "requires", "deps", "dependencies"], "depends_on"),
    **dict.fromkeys(["with", "args", "inputs", "parameters"], "params"),
    **dict.fromkeys(["steps", "jobs"], "nodes"),
    **dict.fromkeys(["when", "condition"], "if"),
    **dict.fromkeys(["foreach", "map", "items", "matrix"], "for_each"),
    "from": "source",
    "to": "target",
    "name": "label",
}


def read_graph(document: Json, limits: Limits, faults: Faults) -> GraphSpec:
    """Gives as much of the graph as can be read, so that the later checks still run."""
    if not isinstance(document, dict):
        hint = 'write a document such as {"nodes": [{"id": "a", "type": "noop"}]}'
        if isinstance(document, str) and document.endswith((".json", ".yaml", ".yml")):
            hint = "send the file's text, not its name; in Python, pass a Path"
        raise InvalidGraphError(Fault("INVALID_DOCUMENT", "", "a graph must be an object", hint))
    nodes = written_nodes(document)
    if isinstance(nodes, (list, dict)) and len(nodes) > limits.nodes_per_run:
        message = over_limit("the node count", len(nodes), limits.nodes_per_run, "nodes_per_run")
        raise InvalidGraphError(Fault("LIMIT_EXCEEDED", "nodes", message, "split the graph"))
    try:
        return msgspec.convert(document, GraphSpec)
    except msgspec.ValidationError:
        return _read(canonical(document, faults), GraphSpec, (), faults)


def _read[Spec: msgspec.Struct](
    members: Json, spec: type[Spec], location: Location, faults: Faults
) -> Spec:
    """The converter stops at its first error, so after one, go through the fields one by one."""
    try:
        return msgspec.convert(members, spec)
    except msgspec.ValidationError:
        if not isinstance(members, dict):
            hint = f"its fields are {', '.join(fields_of(spec))}"
            faults.add_unreadable(location, f"{_noun(spec, location)} must be an object", hint)
            return spec()

    fields = fields_of(spec)
    readable = {}
    for key, value in members.items():
        if key not in fields:
            _report_unknown(key, spec, location, faults)
            continue
        try:
            readable[fields[key].name] = _read_field(value, key, spec, location, faults)
        except msgspec.ValidationError as error:
            owner = members.get("id")
            prefix = f"task {quote(owner)}: " if isinstance(owner, str) else ""
            message = f"{prefix}invalid {key}: {_plain_words(error, value)}"
            faults.add_unreadable((*location, key), message, _description(fields[key]))
    return spec(**readable)


def _read_field(
    value: Json, key: str, spec: type[msgspec.Struct], location: Location, faults: Faults
) -> Any:
    if isinstance(value, list) and (inner := list_fields(spec).get(key)):
        return [_read(item, inner, (*location, key, at), faults) for at, item in enumerate(value)]
    if isinstance(value, dict) and (inner := object_fields(spec).get(key)):
        return _read(value, inner, (*location, key), faults)
    return msgspec.convert(value, fields_of(spec)[key].type)


def _report_unknown(
    key: str, spec: type[msgspec.Struct], location: Location, faults: Faults
) -> None:
    fields = fields_of(spec)
    if _USUAL_MISTAKES.get(key) in fields:
        hint = f"did you mean {quote(_USUAL_MISTAKES[key])}?"
    else:
        hint = faults.suggest(key, fields, f"the fields are {', '.join(fields)}")
    message = f"unknown field {quote(key)} in {_noun(spec, location)}: {hint}"
    faults.add("UNKNOWN_FIELD", (*location, key), message, hint)


def _noun(spec: type[msgspec.Struct], location: Location) -> str:
    """Any other object is called by the field that holds it."""
    return _NOUNS.get(spec) or str(location[-1])


def _description(field: msgspec.structs.FieldInfo) -> str:
    return str(typing.get_args(field.type)[-1].description)


def _plain_words(error: msgspec.ValidationError, value: Json) -> str:
    text = str(error)
    if "matching regex" in text:
        return "the text is not in an allowed form"
    if re.search(r"length <= \d+$", text):
        text += f", got {len(value):,}"
    text = text.replace("`", "").replace(" - at $[...]", " in a value").replace(" - at $", " at ")
    advice = ": put it in quotes" if re.match("Expected str.*, got (int|float|bool)", text) else ""
    return shorten(text[0].lower() + text[1:], 256) + advice
