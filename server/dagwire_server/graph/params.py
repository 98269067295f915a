"""Whether a type takes some params: asked at submit, and again once templates are filled in."""

import difflib
from collections.abc import Iterator

from dagwire_server.base.values import Json, Location, quote
from dagwire_server.graph.catalogue import UNKNOWN, ParamsProblem, TypeInfo
from dagwire_server.graph.json_schema import Mismatch

# These judge a container by its own keys or length, which filling in its members cannot change.
_SHALLOW_KEYWORDS = frozenset({"type", "required", "additionalProperties", "minItems", "maxItems"})


def params_problems(
    kind: TypeInfo, params: Json, holes: frozenset[Location] = frozenset()
) -> Iterator[ParamsProblem]:
    """`holes` are the places of templates, whose values cannot be judged yet."""
    if kind.disabled_reason:
        message = f"type {quote(kind.name)} is not allowed: {kind.disabled_reason}"
        yield ParamsProblem("NOT_ALLOWED", (), message, kind.disabled_reason)
        return

    problems = [*_templated_code(kind, holes)] if holes else []
    if kind.params_check:
        around_holes = {hole[:end] for hole in holes for end in range(len(hole))}
        for mismatch in kind.params_check.mismatches(params):
            undecided = mismatch.location in holes or (
                mismatch.location in around_holes and mismatch.keyword not in _SHALLOW_KEYWORDS
            )
            if not undecided:
                problems.append(_explain(kind, mismatch))
    yield from problems

    if kind.review and not problems and () not in holes:
        known = {**params, **{hole[0]: UNKNOWN for hole in holes}} if holes else params
        if objection := kind.review(known):
            location = (objection.param,) if objection.param else ()
            yield ParamsProblem(objection.reason, location, objection.message, objection.hint)


def _templated_code(kind: TypeInfo, holes: frozenset[Location]) -> Iterator[ParamsProblem]:
    templated = {hole[:1] for hole in holes}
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
