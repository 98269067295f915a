"""An `agent` node: an `ai` child for each turn, and beside each other a child for each call.

The conversation is stored nowhere as a whole. It is read from the children, so it is as durable as
they are.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import NamedTuple

from dagwire_server.core.ending import failure_of
from dagwire_server.core.growth import JOIN, Grower, Result, Rules, Steps
from dagwire_server.core.records import Error
from dagwire_server.core.transitions import COMPLETED
from dagwire_server.graph.json_schema import Schema
from dagwire_server.graph.plan import PlannedNode
from dagwire_server.graph.spec import NodeSpec
from dagwire_server.graph.tools import TURN_PARAMS, name_for_model, tool_name, tools_of
from dagwire_server.limits import TOOL_CALLS_PER_TURN, TOOL_RESULT_CHARS
from dagwire_server.values import Json, encode, format_location, quote, shorten

_DEFAULT_TURNS = 10


class _Tool(NamedTuple):
    position: int
    """Of its entry in `tools`."""
    entry: Json
    description: str
    parameters: Json
    mcp_name: str = ""


class Agent:
    def __init__(self, grower: Grower, node: PlannedNode) -> None:
        self._grower = grower
        self._nodes = grower.state.nodes
        self._node = node
        # Whatever decides which children there are holds no template.
        self._fixed = node.template.skeleton if node.template else node.spec.params
        self._tools: dict[str, _Tool] = {}
        self._history: list[Json] = []

    def steps(self, rules: Rules) -> Steps:
        yield from self._gather_tools()
        if rules.failed_node:
            return Result(error=failure_of(self._nodes[rules.failed_node]))
        most = self._fixed.get("max_turns", _DEFAULT_TURNS)
        for number in range(int(most)):
            spec = NodeSpec(type="ai", retry=self._node.spec.retry)
            supply = partial(self._turn_params, len(self._history))
            turn = self._child(f"turn-{number}", spec, supply)
            yield [turn]
            yield JOIN
            if self._nodes[turn.id].status != COMPLETED:
                return Result(error=failure_of(self._nodes[turn.id]))
            reply = self._grower.scope.output(turn.id)
            if not reply["tool_calls"]:
                answer = {name: reply[name] for name in ("text", "json") if name in reply}
                return Result(encode({**answer, "turns": number + 1}))
            if number + 1 < most:
                yield from self._use_tools(f"turn-{number}", reply)
        message = f"the model still calls tools after {most:,} turns"
        return Result(error=Error("MAX_ITERATIONS", message))

    def _gather_tools(self) -> Generator[list[PlannedNode] | None, None, None]:
        listings = {}
        for position, entry in enumerate(tools_of(self._fixed)):
            if "mcp" in entry:
                spec = NodeSpec(type="mcp", params={"server": entry["mcp"]}, retry=2)
                listings[position] = entry, self._child(f"tools-{position}", spec)
            else:
                self._tools[tool_name(entry)] = _Tool(position, entry, *self._describe(entry))
        if listings:
            yield [child for _, child in listings.values()]
            yield JOIN
        for position, (entry, child) in listings.items():
            completed = self._nodes[child.id].status == COMPLETED
            for tool in self._grower.scope.output(child.id)["tools"] if completed else ():
                if tool["name"] in entry.get("only", [tool["name"]]):
                    name = name_for_model(tool["name"])
                    if name in self._tools:
                        name = name_for_model(f"{entry['mcp']}_{name}")
                    described = tool["description"], tool["parameters"]
                    self._tools.setdefault(name, _Tool(position, entry, *described, tool["name"]))

    def _describe(self, entry: Json) -> tuple[str, Json]:
        if "template" in entry:
            graph = self._grower.templates.get(entry["template"], {})
            defaults = {key: {"default": value} for key, value in graph.get("input", {}).items()}
            schema = graph.get("input_schema", {})
            description = f"Run the workflow {entry['template']}."
            schema = {**schema, "properties": defaults | schema.get("properties", {})}
        else:
            kind = self._grower.compiler.catalogue.get(entry["type"])
            description, schema = (kind.description, kind.params_schema or {}) if kind else ("", {})
        return entry.get("description", description), entry.get("parameters", schema)

    def _use_tools(self, turn: str, reply: Json) -> Generator[list[PlannedNode] | None, None, None]:
        calls, children = reply["tool_calls"], []
        refusals = [self._refusal(index, call) for index, call in enumerate(calls)]
        for index, call in enumerate(calls):
            if not refusals[index]:
                children += self._call_nodes(f"{turn}-call-{index}", call)
        if children:
            yield children
            yield JOIN
        self._history.append({"role": "assistant", "content": reply["text"], "tool_calls": calls})
        for index, (call, refusal) in enumerate(zip(calls, refusals, strict=True)):
            text, failed = (refusal, True) if refusal else self._outcome(f"{turn}-call-{index}")
            result = {"content": shorten(text, TOOL_RESULT_CHARS), "is_error": failed}
            self._history.append({"role": "tool", "tool_call_id": call["id"], **result})

    def _refusal(self, index: int, call: Json) -> str:
        if index >= TOOL_CALLS_PER_TURN:
            return f"a turn may make at most {TOOL_CALLS_PER_TURN} calls"
        if (tool := self._tools.get(call["name"])) is None:
            return f"there is no tool {quote(call['name'])}; the tools are {', '.join(self._tools)}"
        if not isinstance(call["arguments"], dict):
            return "the arguments are not a JSON object"
        if "parameters" not in tool.entry:
            return ""
        # What the author's schema does not name, the model may not set.
        schema = Schema({"additionalProperties": False, **tool.entry["parameters"]})
        return "; ".join(
            f"{format_location(('arguments', *mismatch.location))}: {mismatch.message}"
            for mismatch in schema.mismatches(call["arguments"])
        )

    def _call_nodes(self, name: str, call: Json) -> list[PlannedNode]:
        tool = self._tools[call["name"]]
        entry = tool.entry
        spec = NodeSpec(
            type=entry.get("type") or ("mcp" if "mcp" in entry else "graph"),
            label=call["name"],
            timeout=entry.get("timeout_ms", 0),
            allow_failure=True,
        )
        work = self._child(name, spec, partial(self._call_params, tool, call["arguments"]))
        if not entry.get("approval", "approvers" in entry):
            return [work]
        question = {
            "prompt": f"Let the agent call {call['name']}?",
            "context": {"tool": call["name"], "arguments": call["arguments"]},
            **({"approvers": entry["approvers"]} if "approvers" in entry else {}),
        }
        ask = self._child(f"{name}-approval", NodeSpec(type="human", params=question))
        ask.successors, ask.handled = [work.id], frozenset({"rejected"})
        work.upstream, work.plain_sources = [ask.id], [ask.id]
        return [ask, work]

    def _outcome(self, name: str) -> tuple[str, bool]:
        node = self._nodes[f"{self._node.id}/{name}"]
        ask = self._nodes.get(f"{node.id}-approval")
        if ask and ask.error:
            return f"the call was not made: {ask.error.message}", True
        text = self._grower.scope.text(node.output).decode()
        if node.error:
            return f"{node.error.reason}: {node.error.message}\n{text}".strip(), True
        output = self._grower.scope.output(node.id)
        if node.type == "mcp":
            output = output.get("text") or output
        return output if isinstance(output, str) else text, False

    def _turn_params(self, history_length: int) -> Json:
        given = self._grower.params(self._node)
        params = {name: given[name] for name in TURN_PARAMS if name in given}
        opening = params.get("messages", [{"role": "user", "content": params.pop("prompt", "")}])
        params["messages"] = (
            opening + self._history[:history_length] if isinstance(opening, list) else opening
        )
        if self._tools:
            params["tools"] = [
                {"name": name, "description": tool.description, "parameters": _offered(tool)}
                for name, tool in self._tools.items()
            ]
        return params

    def _call_params(self, tool: _Tool, arguments: Json) -> Json:
        if "params" in tool.entry:
            given = tools_of(self._grower.params(self._node))
            arguments = arguments | given[tool.position]["params"]
        if "mcp" in tool.entry:
            return {"server": tool.entry["mcp"], "tool": tool.mcp_name, "arguments": arguments}
        if "template" in tool.entry:
            return {"template": tool.entry["template"], "input": arguments}
        return arguments

    def _child(
        self, name: str, spec: NodeSpec, supply: Callable[[], Json] | None = None
    ) -> PlannedNode:
        parent, kind = self._node, self._grower.compiler.catalogue.get(spec.type)
        child = PlannedNode(f"{parent.id}/{name}", spec, kind, [], [], [], evaluates=True)
        child.parent, child.frame, child.supply = parent.id, parent.frame, supply
        child.grows = kind.grows if kind else ""
        return child


def _offered(tool: _Tool) -> Json:
    """Its schema, without the arguments that the author has fixed."""
    schema, fixed = tool.parameters, tool.entry.get("params", {})
    properties = {k: v for k, v in schema.get("properties", {}).items() if k not in fixed}
    required = [name for name in schema.get("required", ()) if name not in fixed]
    return {**schema, "type": "object", "properties": properties, "required": required}
