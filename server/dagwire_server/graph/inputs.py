"""A run's input: the graph's defaults, overridden key by key, and checked against its schema."""

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json, quote
from dagwire_server.graph.faults import Faults
from dagwire_server.graph.json_schema import InvalidSchemaError, Schema
from dagwire_server.graph.planner import check_value
from dagwire_server.graph.spec import GraphSpec


def resolve_input(
    graph: GraphSpec, given: Json, limits: Limits, faults: Faults, *, complete: bool
) -> dict[str, Json]:
    """Unless the input is `complete`, keys that the schema requires may still be missing."""
    if given is not None and not isinstance(given, dict):
        faults.add("INVALID_INPUT", ("input",), "input must be an object", 'write {"key": value}')
        given = None
    if given and graph.input is not None:
        _check_keys(graph, given, faults)
    resolved = {**(graph.input or {}), **(given or {})}
    if resolved and check_value(resolved, ("input",), limits, faults) is None:
        return {}
    schema = graph.input_schema
    if schema is not None and check_value(schema, ("input_schema",), limits, faults):
        _check_schema(schema, resolved, faults, complete)
    return resolved


def _check_keys(graph: GraphSpec, given: dict[str, Json], faults: Faults) -> None:
    declared = (graph.input_schema or {}).get("properties")
    known = {**(graph.input or {}), **(declared if isinstance(declared, dict) else {})}
    listing = f"the graph's input keys are: {', '.join(known) or 'none'}"
    for key in given:
        if key not in known:
            hint = faults.suggest(key, known, listing)
            faults.add("INVALID_INPUT", ("input", key), f"unknown input key {quote(key)}", hint)


def _check_schema(schema: Json, resolved: Json, faults: Faults, complete: bool) -> None:
    try:
        check = Schema(schema, from_plan=True)
    except InvalidSchemaError as error:
        message = f"invalid input_schema: {error}"
        faults.add("INVALID_FIELD", ("input_schema",), message, "write a valid JSON Schema")
        return
    for mismatch in check.mismatches(resolved):
        if complete or mismatch.location or mismatch.keyword != "required":
            location = ("input", *mismatch.location)
            message = mismatch.describe("input")
            faults.add("INVALID_INPUT", location, message, "make the input fit input_schema")
