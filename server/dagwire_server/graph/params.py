"""Whether a type takes some params: asked at submit, and again once templates are filled in."""

import difflib
from collections.abc import Iterator

from dagwire_server.base.values import Json, Location, quote
from dagwire_server.graph.catalogue import UNKNOWN, ParamsProblem, TypeInfo
from dagwire_server.graph.json_schema import Mismatch

# These judge a container by its own keys or length, which filling in its members cannot change.
_SHALLOW_KEYWORDS = frozenset({"type", "required", "additionalProperties", "minItems", "maxItems"})


def params_problems(
    kind: TypeInfo, params: Json, placeholders: frozenset[Location] = frozenset()
) -> Iterator[ParamsProblem]:
    """`placeholders` are the places of templates, whose values cannot be validated yet."""
    if kind.disabled_reason:
        message = f"type {quote(kind.name)} is not allowed: {kind.disabled_reason}"
        yield ParamsProblem("NOT_ALLOWED", (), message, kind.disabled_reason)
        return

    problems = [*_templated_code(kind, placeholders)] if placeholders else []
    if kind.params_check:
        around = {
            placeholder[:end] for placeholder in placeholders for end in range(len(placeholder))
        }
        for mismatch in kind.params_check.mismatches(params):
            undecided = mismatch.location in placeholders or (
                mismatch.location in around and mismatch.keyword not in _SHALLOW_KEYWORDS
            )
            if not undecided:
                problems.append(_explain(kind, mismatch))
    yield from problems

    if kind.review and not problems and () not in placeholders:
        known = (
            {**params, **{placeholder[0]: UNKNOWN for placeholder in placeholders}}
            if placeholders
            else params
        )
        if objection := kind.review(known):
            location = (objection.param,) if objection.param else ()
            yield ParamsProblem(objection.reason, location, objection.message, objection.hint)


def _templated_code(kind: TypeInfo, placeholders: frozenset[Location]) -> Iterator[ParamsProblem]:
    templated = {placeholder[:1] for placeholder in placeholders}
    for name, instead in kind.code_params.items():
        if (name,) in templated:
            message = f"a template in {name} would run data as code: {instead}"
            yield ParamsProblem("NOT_ALLOWED", (name,), message, instead)
    if kind.code_params and () in templated:
        message = "a template for the whole params would run data as code"
        yield ParamsProblem("NOT_ALLOWED", (), message, "write each param by itself")


def _explain(kind: TypeInfo, mismatch: Mismatch) -> ParamsProblem:
    location = mismatch.location
    properties = kind.params_schema.get("properties", {})
    hint = f"see the params schema of {quote(kind.name)}"
    if location:
        described = properties.get(location[0])
        hint = described.get("description", hint) if isinstance(described, dict) else hint
    elif properties:
        hint = f"the params of {quote(kind.name)} are {', '.join(properties)}"
        for name in mismatch.unexpected[:1]:
            if nearest := difflib.get_close_matches(name[:100], properties, n=1):
                hint = f"did you mean {quote(nearest[0])}?"
    message = mismatch.describe("params")
    return ParamsProblem("INVALID_PARAMS", location, message, hint)
