"""Gives any tool a name and a schema that providers take."""

import hashlib
import re

from dagwire_server.base.values import Json
from dagwire_server.nodes.ai.limits import TOOL_NAME_CHARS
from dagwire_server.nodes.ai.references import (
    NAMED_SCHEMAS,
    ONE_SCHEMA,
    SCHEMA_LISTS,
    map_children,
    resolve,
    with_targets_in_defs,
)

_LEGAL_NAME = re.compile(rf"[A-Za-z_][A-Za-z0-9_-]{{0,{TOOL_NAME_CHARS - 1}}}")
_LEGAL_KEY = re.compile(rf"[A-Za-z0-9_.-]{{1,{TOOL_NAME_CHARS}}}")
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = (*_COMBINATORS, "$ref", "not", "enum", "const", "if", "then", "else", "$schema")
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf")
_COUNTS = (f"{end}{what}" for end in ("min", "max") for what in ("Length", "Items", "Properties"))
_FORMS: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(ONE_SCHEMA, (dict, bool)),
    **dict.fromkeys(NAMED_SCHEMAS, (dict,)),
    **dict.fromkeys((*SCHEMA_LISTS, "required", "enum", "examples"), (list,)),
    **dict.fromkeys(("title", "description", "format", "pattern"), (str,)),
    **dict.fromkeys((*_BOUNDS, *_COUNTS), (int, float)),
}
"""What the value of each keyword must be."""
_ROOT_DEPTH = 8


def legal_name(name: str) -> str:
    """It depends on no other tool, so it stays the same while tools come and go."""
    return name if _LEGAL_NAME.fullmatch(name) else _respelt(name)


def renamed_arguments(schema: Json) -> dict[str, str]:
    """Claude refuses a tool whose own arguments have names such as `$top` or `filter[id]`."""
    schema = _sound(schema, schema)
    properties, _, _ = _flatten(schema, schema, 0)
    return {name: _respelt(name) for name in properties if not _LEGAL_KEY.fullmatch(name)}


def _respelt(name: str) -> str:
    suffix = "_" + hashlib.blake2b(name.encode(), digest_size=4).hexdigest()
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    stem = stem if stem[:1].isalpha() else f"x{stem}"
    return stem[: TOOL_NAME_CHARS - len(suffix)] + suffix


def object_schema_of(schema: Json) -> Json:
    """Providers want a plain object at the root, so alternatives there become one looser object."""
    schema = with_targets_in_defs(schema)
    schema = _sound(schema, schema)
    root = {key: value for key, value in schema.items() if key not in _NOT_AT_ROOT}
    properties, required, notes = _flatten(schema, schema, 0)
    for name, legal in renamed_arguments(schema).items():
        member = properties.pop(name)
        properties[legal] = member = dict(member) if isinstance(member, dict) else {}
        member["description"] = f"{name}: {member.get('description', '')}".removesuffix(": ")
        required = [legal if each == name else each for each in required]
    root |= {"type": "object", "properties": properties}
    if required or "required" in root:
        root["required"] = required
    if notes:
        root["description"] = " ".join(filter(None, [root.get("description"), *notes]))
    return root


def is_closed(schema: Json) -> bool:
    """Whether every object in it names all its members, as strict modes demand."""
    if not isinstance(schema, dict):
        return True
    kinds = schema.get("type", ())
    is_object = "properties" in schema or kinds == "object" or "object" in kinds
    if is_object and schema.get("additionalProperties") is not False:
        return False
    return all(map(is_closed, _children(schema)))


def _flatten(schema: Json, root: Json, depth: int) -> tuple[Json, list[str], list[str]]:
    """Its properties, those that are always required, and notes on the others."""
    if not isinstance(schema, dict) or depth > _ROOT_DEPTH:
        return {}, [], []
    properties, required = dict(schema.get("properties") or {}), [*(schema.get("required") or ())]
    notes: list[str] = []
    for each in (resolve(schema.get("$ref"), root), *schema.get("allOf", ())):
        more, needed, said = _flatten(each, root, depth + 1)
        properties, required, notes = more | properties, required + needed, notes + said
    for keyword in ("anyOf", "oneOf"):
        if not (options := [_flatten(each, root, depth + 1) for each in schema.get(keyword, ())]):
            continue
        for name in dict.fromkeys(name for each, _, _ in options for name in each):
            forms: list[Json] = []
            forms += (
                each[name] for each, _, _ in options if name in each and each[name] not in forms
            )
            properties.setdefault(name, forms[0] if len(forms) == 1 else {"anyOf": forms})
        sets = [needed for _, needed, _ in options]
        required += [name for name in sets[0] if all(name in each for each in sets)]
        if all(set(each) - set(required) for each in sets):
            notes.append(f"Give one of: {'; '.join(' and '.join(each) for each in sets)}.")
    return properties, [*dict.fromkeys(required)], notes


def _sound(schema: Json, root: Json) -> Json:
    """Without what is malformed, for which a provider would refuse all the tools of a request."""
    if not isinstance(schema, dict):
        return schema if isinstance(schema, bool) else {}
    kept = {key: value for key, value in schema.items() if _is_sound(key, value, root)}
    if "required" in kept:
        kept["required"] = [*dict.fromkeys(n for n in kept["required"] if isinstance(n, str))]
    if "array" in kept.get("type", ()):  # OpenAI and Google refuse an array without `items`.
        kept.setdefault("items", {})
    return map_children(kept, lambda child: _sound(child, root))


def _is_sound(keyword: str, value: Json, root: Json) -> bool:
    if keyword == "$ref":
        return resolve(value, root) is not None
    if keyword == "type":
        kinds = value if isinstance(value, list) and value else [value]
        return all(kind in _TYPES for kind in kinds)
    if keyword in SCHEMA_LISTS and not value:
        return False
    return keyword not in _FORMS or type(value) in _FORMS[keyword]


def _children(schema: Json) -> list[Json]:
    found: list[Json] = []
    for keyword, value in schema.items():
        if keyword in NAMED_SCHEMAS and isinstance(value, dict):
            found += value.values()
        elif keyword in ONE_SCHEMA or keyword in SCHEMA_LISTS:
            found += value if isinstance(value, list) else [value]
    return found
