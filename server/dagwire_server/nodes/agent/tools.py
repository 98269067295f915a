"""An agent's tools. Which there are is fixed in the plan, and checked at submit."""

import re
from collections.abc import Collection, Iterator

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json, Location, quote
from dagwire_server.expr import Template, compile_template
from dagwire_server.graph.catalogue import Catalogue, ParamsProblem
from dagwire_server.graph.json_schema import InvalidSchemaError, Schema
from dagwire_server.graph.options import NODE_ROOTS
from dagwire_server.graph.params import params_problems
from dagwire_server.graph.tools import TURN_PARAMS, needs_approval, tools_of, type_of

_SOURCES = ("type", "template", "mcp")
_ANY_ROOT = NODE_ROOTS | {"secrets", "item", "index", "iteration", "previous"}


def name_for_model(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:64]


def tool_name(tool: Json) -> str:
    return name_for_model(
        tool.get("name") or tool.get("type") or tool["template"].partition("@")[0]
    )


def fixed_params(tool: Json, catalogue: Catalogue, limits: Limits) -> Template:
    """Filled in by the rules of the tool's own type, as for its URL."""
    kind = catalogue.get(type_of(tool))
    return compile_template(
        tool["params"], _ANY_ROOT, limits, kind.url_params if kind else frozenset()
    )


def agent_problems(
    params: Json, holes: frozenset[Location], catalogue: Catalogue, limits: Limits
) -> Iterator[ParamsProblem]:
    """For params that fit the type's schema."""
    for hole in holes:
        if not hole or (
            hole[0] in ("tools", "max_turns") and (hole[2:3] != ("params",) or len(hole) == 3)
        ):
            message = (
                "only the model's settings and the values in a tool's params may hold templates"
            )
            yield ParamsProblem("NOT_ALLOWED", hole, message, "write this part out")
            return
    turn = {name: params[name] for name in TURN_PARAMS if name in params}
    turn_holes = frozenset(hole for hole in holes if hole[0] in turn)
    yield from params_problems(catalogue["ai"], turn, turn_holes)

    names: set[str] = set()
    for index, tool in enumerate(tools_of(params)):
        templated = {hole[3:4] for hole in holes if hole[:2] == ("tools", index)}
        problems = [*_tool_problems(tool, templated, names, catalogue)]
        if templated and fixed_params(tool, catalogue, limits).reads.secrets:
            problems += _secret_problems(tool, catalogue)
        for reason, message, hint in problems:
            yield ParamsProblem(reason, ("tools", index), f"tools[{index}]: {message}", hint)


def _secret_problems(tool: Json, catalogue: Catalogue) -> Iterator[tuple[str, str, str]]:
    """For a tool whose fixed params hold a secret."""
    if "template" in tool:
        yield "NOT_ALLOWED", "its input cannot hold a secret", "name it in the template"
    elif (kind := catalogue.get(type_of(tool))) and not (
        "parameters" in tool or needs_approval(tool)
    ):
        # An address says where the secret goes, and the environment decides what code runs.
        steering = kind.url_params | ({"env"} if kind.code_params else set())
        for param in sorted(steering - tool["params"].keys()):
            yield (
                "NOT_ALLOWED",
                f"a model that sets {param} could send the tool's secret anywhere",
                f"fix {param} in params, narrow the arguments with parameters, or set approval",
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
        if (name := tool_name(tool)) in names:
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
    elif kind.grows and "type" in tool:
        yield "NOT_ALLOWED", f"{quote(type_name)} cannot be a tool", "save it as a template"
    elif "mcp" in tool:
        for problem in params_problems(kind, {"server": tool["mcp"]}):
            yield problem.reason, problem.message, problem.hint
    elif "type" in tool and kind.params_check:
        for mismatch in kind.params_check.mismatches(tool.get("params", {})):
            if not mismatch.location and mismatch.unexpected:
                yield (
                    "INVALID_PARAMS",
                    f"params: {mismatch.message}",
                    f"see the params of {type_name}",
                )
    for param, instead in kind.code_params.items() if kind else ():
        if (param,) in templated:
            yield "NOT_ALLOWED", f"a template in {param} would run data as code", instead
