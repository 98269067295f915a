"""An `agent` node's tools. Which there are is fixed in the plan, and checked at submit."""

import re
from collections.abc import Collection, Iterator

from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.graph.json_schema import InvalidSchemaError, Schema
from dagwire_server.graph.params import ParamsProblem, params_problems
from dagwire_server.values import Json, Location, quote

_SOURCES = ("type", "template", "mcp")
TURN_PARAMS = ("model", "prompt", "messages", "system", "schema", "max_tokens", "temperature")


def tools_of(params: Json) -> list[Json]:
    return [{"type": tool} if isinstance(tool, str) else tool for tool in params.get("tools", ())]


def name_for_model(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:64]


def tool_name(tool: Json) -> str:
    return name_for_model(
        tool.get("name") or tool.get("type") or tool["template"].partition("@")[0]
    )


def agent_problems(
    params: Json, holes: frozenset[Location], catalogue: Catalogue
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
        for reason, message, hint in _tool_problems(tool, templated, names, catalogue):
            yield ParamsProblem(reason, ("tools", index), f"tools[{index}]: {message}", hint)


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
    if "parameters" in tool:
        try:
            Schema(tool["parameters"], from_plan=True)
        except InvalidSchemaError as error:
            yield "INVALID_PARAMS", f"invalid parameters: {error}", "write a JSON Schema"

    type_name = tool.get("type") or ("mcp" if "mcp" in tool else "graph")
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
    for param, instead in kind.code_params.items() if kind else ():
        if (param,) in templated:
            yield "NOT_ALLOWED", f"a template in {param} would run data as code", instead
