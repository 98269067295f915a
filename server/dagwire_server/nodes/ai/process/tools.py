"""Gives any tool a name and a schema that providers take."""

import hashlib
import re
from contextlib import suppress

from dagwire_server.base.values import Json
from dagwire_server.nodes.ai.limits import TOOL_NAME_CHARS

_LEGAL_NAME = re.compile(rf"[A-Za-z_][A-Za-z0-9_-]{{0,{TOOL_NAME_CHARS - 1}}}")
_LEGAL_KEY = re.compile(rf"[A-Za-z0-9_.-]{{1,{TOOL_NAME_CHARS}}}")
_COMBINATORS = ("allOf", "anyOf", "oneOf")
_NOT_AT_ROOT = (*_COMBINATORS, "$ref", "not", "enum", "const", "if", "then", "else", "$schema")
_HOLD_SCHEMAS = ("items", "additionalProperties", "not", "prefixItems", *_COMBINATORS)
_NAME_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")
_ROOT_DEPTH = 8


def legal_name(name: str) -> str:
    """It depends on no other tool, so it stays the same while tools come and go."""
    return name if _LEGAL_NAME.fullmatch(name) else _respelt(name)


def renamed_arguments(schema: Json) -> dict[str, str]:
    """Claude refuses a tool whose own arguments have names such as `$top` or `filter[id]`."""
    properties, _, _ = _flatten(schema, schema, 0)
    return {name: _respelt(name) for name in properties if not _LEGAL_KEY.fullmatch(name)}


def _respelt(name: str) -> str:
    suffix = "_" + hashlib.blake2b(name.encode(), digest_size=4).hexdigest()
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    stem = stem if stem[:1].isalpha() else f"x{stem}"
    return stem[: TOOL_NAME_CHARS - len(suffix)] + suffix


def object_schema_of(schema: Json) -> Json:
    """Providers want a plain object at the root, so alternatives there become one looser object."""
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
    return _with_items(root)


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
    for each in (_resolve(schema.get("$ref"), root), *schema.get("allOf", ())):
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


def _resolve(reference: Json, root: Json) -> Json:
    if isinstance(reference, str) and reference.startswith("#/"):
        with suppress(LookupError, TypeError):
            for step in reference.split("/")[1:]:
                root = root[step.replace("~1", "/").replace("~0", "~")]
            return root
    return None


def _with_items(schema: Json) -> Json:
    """OpenAI and Google refuse an array without `items`. This changes the schema in place."""
    if isinstance(schema, dict):
        if "array" in (schema.get("type") or ()):
            schema.setdefault("items", {})
        for child in _children(schema):
            _with_items(child)
    return schema


def _children(schema: Json) -> list[Json]:
    found: list[Json] = []
    for keyword, value in schema.items():
        if keyword in _NAME_SCHEMAS and isinstance(value, dict):
            found += value.values()
        elif keyword in _HOLD_SCHEMAS:
            found += value if isinstance(value, list) else [value]
    return found
