"""An agent's tools by name, and what the model is told about them."""

import re
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, islice
from typing import NamedTuple

from dagwire_server.base.limits import AGENT_TOOLS
from dagwire_server.base.values import Json, encode, quote, shorten
from dagwire_server.graph.json_schema import InvalidSchemaError, Schema
from dagwire_server.nodes.ai.references import resolve, with_targets_in_defs

_NAME_CHARS = 64
_DESCRIPTION_CHARS = 1000
"""Some providers refuse a longer description."""
_SUMMARY_CHARS = 120
_BRANCHES = ("anyOf", "oneOf", "allOf")


def own_name(entry: Json) -> str:
    """Of an entry that is not an MCP server."""
    return str(entry.get("name") or entry.get("type") or entry["template"].partition("@")[0])


def _underscored(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", text)[:_NAME_CHARS]


@dataclass
class Tool:
    position: int
    """Of its entry in `tools`."""
    entry: Json
    description: str
    parameters: Json
    mcp_name: str = ""
    is_closed: bool = False
    """Whether the arguments must fit `parameters`, and may have nothing that it does not name."""

    @cached_property
    def offered(self) -> Json:
        """Its schema, without the arguments that the author has fixed."""
        schema = self.parameters
        if self._fixed:
            schema = _without(with_targets_in_defs(schema), self._fixed)
        if _is_composed(schema):
            return schema
        return {"properties": {}, "required": [], **schema, "type": "object"}

    def refusal(self, arguments: Json) -> str:
        if not isinstance(arguments, dict):
            return "the arguments are not a JSON object"
        # An approver must not be shown an argument that would not be used.
        if fixed := sorted(arguments.keys() & self._fixed):
            return f"these arguments cannot be set: {', '.join(fixed)}"
        if not self.is_closed:
            return ""
        return "; ".join(each.describe("arguments") for each in self._check.mismatches(arguments))

    def readings(self, arguments: Json) -> list[Json] | None:
        """The arguments as given, and with the defaults that the tool will fill in.

        None if they may miss its schema. A tool may then convert them, or take `FORCE` for `force`.
        """
        try:
            schema = self._strict_check
        except InvalidSchemaError:
            return None
        if any(schema.mismatches(arguments)):
            return None
        return [arguments, _with_defaults(arguments, self.offered, self.offered)]

    @cached_property
    def _strict_check(self) -> Schema:
        names_any = self.offered.get("properties") or _is_composed(self.offered)
        return Schema(_closed(self.offered) if names_any else self.offered, from_plan=True)

    @property
    def _fixed(self) -> Json:
        """An agent's arguments are its prompt, and so cannot meet its params."""
        return {} if self.entry.get("type") == "agent" else self.entry.get("params", {})

    @cached_property
    def _check(self) -> Schema:
        return Schema(_closed(self.parameters))


class ToolCall(NamedTuple):
    name: str
    tool: Tool
    arguments: Json


class Toolbox:
    """Providers take about 128 tools, so any more are reached through two that stand for them."""

    def __init__(self, wanted: list[tuple[Tool, tuple[str, ...]]]) -> None:
        """Each tool gets the first of its names that is free, or else a numbered one."""
        self._tools: dict[str, Tool] = {}
        unnamed = []
        for tool, names in wanted:
            if name := next(
                (n for n in map(_underscored, names) if n and n not in self._tools), ""
            ):
                self._tools[name] = tool
            else:
                unnamed.append((tool, _underscored(names[-1])))
        # These come last, so that a numbered name never takes one that a later tool wants.
        for tool, name in unnamed:
            self._tools[self._free_name(name)] = tool
        self._finder = self._caller = None
        if len(self._tools) > AGENT_TOOLS:
            self._finder, self._caller = map(self._free_name, ("describe_tools", "call_tool"))

    def _free_name(self, name: str) -> str:
        numbered = (f"{name[: _NAME_CHARS - len(f'_{n}')]}_{n}" for n in count(2))
        return next(each for each in chain([name], numbered) if each and each not in self._tools)

    def resolve(self, call: Json) -> ToolCall | tuple[str, bool]:
        """The call to make, or else its result at once, and whether that is an error."""
        name, arguments = call["name"], call["arguments"]
        if name == self._finder:
            return self._describe(arguments.get("names") if isinstance(arguments, dict) else None)
        if name == self._caller:
            if not (isinstance(arguments, dict) and isinstance(arguments.get("name"), str)):
                return "the arguments must be an object with name and arguments", True
            name, arguments = arguments["name"], arguments.get("arguments", {})
        if (tool := self._tools.get(name)) is None:
            return f"there is no tool {quote(name)}; the tools are {', '.join(self._tools)}", True
        refusal = tool.refusal(arguments)
        return (refusal, True) if refusal else ToolCall(name, tool, arguments)

    @cached_property
    def offer(self) -> list[Json]:
        """The `tools` of each turn."""
        if not self._finder:
            return [self._definition(name) for name in self._tools]
        about = (
            f"List the further tools that {self._caller} runs or, given names, get their schemas. "
            f"They are: {', '.join(self._further)}"
        )
        names = {"type": "array", "items": {"type": "string"}}
        call = {"name": {"type": "string"}, "arguments": {"type": "object"}}
        return [
            *map(self._definition, islice(self._tools, AGENT_TOOLS - 2)),
            {
                "name": self._finder,
                "description": shorten(about, _DESCRIPTION_CHARS),
                "parameters": {"type": "object", "properties": {"names": names}},
            },
            {
                "name": self._caller,
                "description": f"Run one of the tools that {self._finder} describes.",
                "parameters": {"type": "object", "properties": call, "required": [*call]},
            },
        ]

    @property
    def _further(self) -> list[str]:
        return [*self._tools][AGENT_TOOLS - 2 :]

    def _definition(self, name: str) -> Json:
        tool = self._tools[name]
        return {"name": name, "description": tool.description, "parameters": tool.offered}

    def _describe(self, names: Json) -> tuple[str, bool]:
        asked = [name for name in self._tools if isinstance(names, list) and name in names]
        if asked:
            return encode([*map(self._definition, asked)]).decode(), False
        summaries = {n: shorten(self._tools[n].description, _SUMMARY_CHARS) for n in self._further}
        return encode(summaries).decode(), False


def _is_composed(schema: Json) -> bool:
    return "properties" not in schema and any(key in schema for key in (*_BRANCHES, "$ref"))


def _closed(schema: Json) -> Json:
    rest = "unevaluatedProperties" if _is_composed(schema) else "additionalProperties"
    return {rest: False, **schema}


def _with_defaults(value: Json, schema: Json, root: Json) -> Json:
    """For a schema that has been compiled, and so does not refer to itself."""
    if not isinstance(schema, dict):
        return value
    branches = (branch for keyword in _BRANCHES for branch in schema.get(keyword, ()))
    for branch in (resolve(schema.get("$ref"), root), *branches):
        value = _with_defaults(value, branch, root)
    if isinstance(value, list):
        return [_with_defaults(item, schema.get("items"), root) for item in value]
    if not isinstance(value, dict):
        return value
    members = schema.get("properties", {})
    defaults = {
        name: each["default"]
        for name, each in members.items()
        if isinstance(each, dict) and "default" in each
    }
    return {k: _with_defaults(v, members.get(k), root) for k, v in (defaults | value).items()}


def _without(schema: Json, fixed: Json) -> Json:
    """An MCP server's schema may be malformed, and is then passed on as it is."""
    if not isinstance(schema, dict):
        return schema
    kept = dict(schema)
    if isinstance(properties := schema.get("properties"), dict):
        kept["properties"] = {name: each for name, each in properties.items() if name not in fixed}
    if isinstance(required := schema.get("required"), list):
        kept["required"] = [name for name in required if str(name) not in fixed]
    for keyword in _BRANCHES:
        if isinstance(branches := schema.get(keyword), list):
            kept[keyword] = [_without(branch, fixed) for branch in branches]
    return kept
