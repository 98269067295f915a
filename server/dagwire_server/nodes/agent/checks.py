"""Checks an agent's tools at submit. Which tools there are is fixed in the plan."""

from collections.abc import Collection, Iterator

from dagwire_server.base.limits import GRAPH_DEPTH, Limits
from dagwire_server.base.values import Json, Location, quote
from dagwire_server.graph.catalogue import Catalogue, ParamsProblem
from dagwire_server.graph.json_schema import InvalidSchemaError, Schema
from dagwire_server.graph.params import params_problems
from dagwire_server.graph.tools import approval_of, tools_of, type_of
from dagwire_server.nodes.agent.options import (
    LIMITERS,
    NODE_OPTIONS,
    fixed_params,
    limiter_keys,
    option_problems,
)
from dagwire_server.nodes.agent.toolbox import own_name
from dagwire_server.nodes.ai.references import misplaced_argument

_SOURCES = ("type", "template", "mcp")
_AGENTS_OWN = ("tools", "max_turns")


def agent_problems(
    params: Json,
    placeholders: frozenset[Location],
    catalogue: Catalogue,
    limits: Limits,
    depth: int = 1,
) -> Iterator[ParamsProblem]:
    """For params that fit the type's schema."""
    for place in sorted(filter(_decides_children, placeholders), key=str):
        message = "templates are only for the model's settings, and a tool's params and keys"
        is_condition = place[2:3] == ("approval",)
        hint = "write it bare: arguments.amount > 100" if is_condition else "write this part out"
        yield ParamsProblem("NOT_ALLOWED", place, message, hint)
        return
    turn = {name: value for name, value in params.items() if name not in _AGENTS_OWN}
    in_turn = frozenset(place for place in placeholders if place[0] in turn)
    yield from params_problems(catalogue["ai"], turn, in_turn)

    names: set[str] = set()
    for index, written in enumerate(tools_of(params)):
        tool = written
        inside = _under(placeholders, "tools", index)
        if "model" in params and tool.get("type") == "agent":
            own = tool.get("params", {})
            tool = tool | {"params": {"model": params["model"]} | own}
            if ("model",) in placeholders and "model" not in own:
                inside |= {("params", "model")}
        problems = _entry_problems(tool, inside, names, catalogue, limits, depth)
        for reason, place, message, hint in problems:
            yield ParamsProblem(
                reason, ("tools", index, *place), f"tools[{index}]: {message}", hint
            )


def _decides_children(place: Location) -> bool:
    match place:
        case ("tools", _, "params", _, *_) | ("tools", _, "concurrency" | "rate", "key"):
            return False
    return not place or place[0] in _AGENTS_OWN


def _under(placeholders: frozenset[Location], *start: str | int) -> frozenset[Location]:
    return frozenset(place[len(start) :] for place in placeholders if place[: len(start)] == start)


def _entry_problems(
    tool: Json,
    placeholders: frozenset[Location],
    names: set[str],
    catalogue: Catalogue,
    limits: Limits,
    depth: int,
) -> Iterator[ParamsProblem]:
    in_params = _under(placeholders, "params")
    found = [*_tool_problems(tool, {place[:1] for place in in_params}, names, catalogue)]
    if in_params and fixed_params(tool, catalogue, limits).reads.secrets:
        found += _secret_problems(tool, catalogue)
    yield from (ParamsProblem(reason, (), message, hint) for reason, message, hint in found)
    if found:
        return
    yield from (problems := [*option_problems(tool, catalogue[type_of(tool)], limits)])
    has_templates = not problems and any(place[0] in LIMITERS for place in placeholders)
    if has_templates and (keys := limiter_keys(tool, tool, limits)) and keys.reads.secrets:
        yield ParamsProblem("NOT_ALLOWED", (), "a key cannot hold a secret", "use other text")
    if type_of(tool) == "agent":
        for problem in _nested_problems(
            tool.get("params", {}), in_params, catalogue, limits, depth
        ):
            yield problem._replace(location=("params", *problem.location))


def _nested_problems(
    params: Json,
    placeholders: frozenset[Location],
    catalogue: Catalogue,
    limits: Limits,
    depth: int,
) -> Iterator[ParamsProblem]:
    """For the params of an agent that is a tool."""
    if depth == GRAPH_DEPTH:
        message = f"the agents are nested deeper than the limit of {GRAPH_DEPTH}"
        yield ParamsProblem("LIMIT_EXCEEDED", (), message, "flatten them")
    elif "prompt" in params:
        message = "each call brings the prompt of an agent that is a tool"
        yield ParamsProblem("INVALID_PARAMS", ("prompt",), message, "move this text to system")
    else:
        called = params | {"prompt": "The call's arguments."}
        yield from (
            [*params_problems(catalogue["agent"], called, placeholders)]
            or agent_problems(called, placeholders, catalogue, limits, depth + 1)
        )


def _secret_problems(tool: Json, catalogue: Catalogue) -> Iterator[tuple[str, str, str]]:
    """For a tool whose fixed params hold a secret."""
    if "template" in tool:
        yield "NOT_ALLOWED", "its input cannot hold a secret", "name it in the template"
    elif (kind := catalogue.get(type_of(tool))) and not (
        "parameters" in tool or approval_of(tool) is True
    ):
        # An address says where the secret goes, and the environment decides what code runs.
        exposing = kind.url_params | ({"env"} if kind.code_params else set())
        for param in sorted(exposing - tool["params"].keys()):
            yield (
                "NOT_ALLOWED",
                f"a model that sets {param} could send the tool's secret anywhere",
                f"fix {param} in params, narrow them with parameters, or approve all calls",
            )


def _tool_problems(
    tool: Json, templated: Collection[Location], names: set[str], catalogue: Catalogue
) -> Iterator[tuple[str, str, str]]:
    if sum(source in tool for source in _SOURCES) != 1:
        yield "INVALID_PARAMS", "it needs one of type, template and mcp", "give exactly one"
        return
    misplaced = {"name", "description", "parameters"} if "mcp" in tool else {"only"}
    for field in sorted(misplaced.intersection(tool)):
        yield "INVALID_PARAMS", f"{field} is not for this kind of tool", "remove it"
    if "mcp" not in tool:
        if (name := own_name(tool)) in names:
            yield "INVALID_PARAMS", f"another tool is called {quote(name)}", "give it a name"
        names.add(name)
    for claim in (
        [f"{tool['mcp']} {name}" for name in tool.get("only", "*")] if "mcp" in tool else ()
    ):
        if claim in names:
            yield "INVALID_PARAMS", f"another entry offers {quote(claim)} too", "keep one of them"
        names.add(claim)
    if "parameters" in tool:
        try:
            Schema(tool["parameters"], from_plan=True)
        except InvalidSchemaError as error:
            yield "INVALID_PARAMS", f"invalid parameters: {error}", "write a JSON Schema"
        if name := misplaced_argument(tool["parameters"]):
            message = f"parameters has {quote(name)}, which is no keyword of JSON Schema"
            yield "INVALID_PARAMS", message, "put the arguments under properties"

    type_name = type_of(tool)
    kind = catalogue.get(type_name)
    if kind is None:
        yield (
            "UNKNOWN_TYPE",
            f"unknown type {quote(type_name)}",
            f"use one of {', '.join(catalogue)}",
        )
    elif kind.disabled_reason:
        yield "NOT_ALLOWED", f"type {quote(type_name)} is not allowed", kind.disabled_reason
    elif kind.grows == "graph" and "type" in tool:
        yield "NOT_ALLOWED", f"{quote(type_name)} cannot be a tool", "save it as a template"
    elif "mcp" in tool:
        for problem in params_problems(kind, {"server": tool["mcp"]}):
            yield problem.reason, problem.message, problem.hint
    elif not kind.grows and kind.params_check:
        for mismatch in kind.params_check.mismatches(tool.get("params", {})):
            if not mismatch.location and mismatch.unexpected:
                option = next((name for name in mismatch.unexpected if name in NODE_OPTIONS), "")
                hint = (
                    f"move {option} up, beside params"
                    if option
                    else f"see the params of {type_name}"
                )
                yield "INVALID_PARAMS", f"params: {mismatch.message}", hint
    for param, instead in kind.code_params.items() if kind else ():
        if (param,) in templated:
            yield "NOT_ALLOWED", f"a template in {param} would run data as code", instead
