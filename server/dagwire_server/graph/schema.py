"""The JSON Schema of a graph document, for editors and for models' structured output."""

import msgspec

from dagwire_server.base.values import Json
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.graph.spec import GraphSpec

_TEMPLATE = {"type": "string", "pattern": r"\$\{\{"}
_LITERAL = {"type": "object", "required": ["$literal"], "maxProperties": 1}


def document_schema(catalogue: Catalogue) -> Json:
    """Describes the canonical form, with the types of this catalogue and their params."""
    _, parts = msgspec.json.schema_components([GraphSpec])
    graph, node = parts.pop("GraphSpec"), parts["NodeSpec"]
    # The reader leaves these to later checks, which word their absence better.
    for part, names in (
        (node, ["id", "type"]),
        (parts["EdgeSpec"], ["source", "target"]),
    ):
        part["required"] = names
        for name in names:
            del part["properties"][name]["default"]
    # Providers refuse anyOf, oneOf, allOf, enum and not at the root of a tool's schema.
    graph["if"] = {"required": ["open"], "properties": {"open": {"const": True}}}
    graph["else"] = {"required": ["nodes"], "properties": {"nodes": {"minItems": 1}}}
    # Anthropic refuses a tool with such a name among its properties.
    graph["patternProperties"] = {r"^\$schema$": {"type": "string"}}
    # OpenAI refuses an array that does not describe its items.
    for form in node["properties"]["for_each"]["anyOf"]:
        if form["type"] == "array":
            form["items"] = {}
    node["properties"]["id"]["minLength"] = 1
    node["properties"]["type"]["enum"] = sorted(catalogue)
    parts["Deferred"] = {"anyOf": [_TEMPLATE, _LITERAL]}

    node["allOf"] = []
    for name, kind in sorted(catalogue.items()):
        if kind.params_schema:
            params = _allow_templates(_hoist_definitions(kind.params_schema, name, parts))
            required = ["params"] if kind.params_schema.get("required") else []
            node["allOf"].append(
                {
                    "if": {"properties": {"type": {"const": name}}, "required": ["type"]},
                    "then": {"properties": {"params": params}, "required": required},
                }
            )
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **graph, "$defs": parts}


def _hoist_definitions(schema: Json, type_name: str, parts: dict[str, Json]) -> Json:
    """Move a type's own `$defs` to the top of the document, under names that cannot clash."""
    prefix = f"type{len(parts)}."
    text = msgspec.json.encode(schema).replace(b'"#/$defs/', f'"#/$defs/{prefix}'.encode())
    hoisted = msgspec.json.decode(text)
    for name, definition in hoisted.pop("$defs", {}).items():
        parts[prefix + name] = _allow_templates(definition)
    return {"title": f"{type_name} params", **hoisted}


def _allow_templates(schema: Json) -> Json:
    """Any part of params may be a template, whatever it must turn into."""
    if not isinstance(schema, dict):
        return schema
    widened = {"items": {}, **schema} if schema.get("type") == "array" else dict(schema)
    for keyword in ("items", "additionalProperties"):
        if keyword in schema:
            widened[keyword] = _allow_templates(schema[keyword])
    for keyword in ("anyOf", "prefixItems"):
        if keyword in schema:
            widened[keyword] = [_allow_templates(part) for part in schema[keyword]]
    if "properties" in schema:
        properties = schema["properties"].items()
        widened["properties"] = {name: _allow_templates(part) for name, part in properties}
    notes = {key: widened.pop(key) for key in ("title", "description") if key in widened}
    if not widened:  # It takes any value already.
        return notes
    return {**notes, "anyOf": [widened, {"$ref": "#/$defs/Deferred"}]}
