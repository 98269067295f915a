"""An `agent` node: an `ai` child for each turn, and beside each other a child for each call.

The conversation is stored nowhere as a whole. It is read from the children, so it is as durable as
they are.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import NamedTuple

from dagwire.execution.reports import ErrorKind
from dagwire_server.base.limits import TOOL_CALLS_PER_TURN, TOOL_RESULT_CHARS
from dagwire_server.base.values import Json, decode, encode, quote
from dagwire_server.core.approvals import CallQuestion
from dagwire_server.core.children.expander import JOIN, Expander, Steps
from dagwire_server.core.ending import failure_of
from dagwire_server.core.records import Error, NodeState, Result
from dagwire_server.core.transitions import COMPLETED
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.graph.json_schema import Schema
from dagwire_server.graph.params import params_problems
from dagwire_server.graph.plan import PlannedNode
from dagwire_server.graph.spec import NodeSpec
from dagwire_server.graph.tools import (
    TURN_PARAMS,
    needs_approval,
    tools_of,
    type_of,
)
from dagwire_server.nodes.agent.tools import fixed_params, name_for_model, tool_name

_DEFAULT_TURNS = 10


def from_last_turn(children: list[NodeState]) -> list[str]:
    """What the agent has told the model of earlier turns stands."""
    # A call of a tool is labelled with the tool's name.
    turns = (at for at, child in enumerate(children) if child.type == "ai" and not child.label)
    return [child.id for child in children[max(turns, default=0) :]]


class _Tool(NamedTuple):
    position: int
    """Of its entry in `tools`."""
    entry: Json
    description: str
    parameters: Json
    mcp_name: str = ""


class InvalidEditError(EvaluationError):
    reason = "INVALID_PARAMS"


class Agent:
    def __init__(self, expander: Expander, node: PlannedNode) -> None:
        self._expander = expander
        self._nodes = expander.state.nodes
        self._node = node
        # Whatever decides which children there are holds no template.
        self._fixed = node.template.skeleton if node.template else node.spec.params
        self._tools: dict[str, _Tool] = {}
        self._history: list[Json] = []

    def steps(self) -> Steps:
        if error := (yield from self._gather_tools()):
            return Result(error=error)
        most = self._fixed.get("max_turns", _DEFAULT_TURNS)
        for number in range(int(most)):
            spec = NodeSpec(type="ai", retry=self._node.spec.retry)
            supply = partial(self._turn_params, len(self._history))
            turn = self._child(f"turn-{number}", spec, supply)
            yield [turn]
            yield JOIN
            if self._nodes[turn.id].status != COMPLETED:
                return Result(error=self._failure_of(turn))
            reply = self._expander.scope.output(turn.id)
            if not reply["tool_calls"]:
                answer = {name: reply[name] for name in ("text", "json") if name in reply}
                return Result(encode({**answer, "turns": number + 1}))
            if number + 1 < most:
                yield from self._use_tools(f"turn-{number}", reply)
        message = f"the model still calls tools after {most:,} turns"
        return Result(error=Error("MAX_ITERATIONS", message, ErrorKind.EXHAUSTED))

    def _gather_tools(self) -> Generator[list[PlannedNode] | None, None, Error | None]:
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
        # An entry that names a tool wins over one that offers all, or its approval could be dodged.
        claimed = set()
        for position in sorted(listings, key=lambda at: "only" not in listings[at][0]):
            entry, child = listings[position]
            if self._nodes[child.id].status != COMPLETED:
                return self._failure_of(child)
            listed = {tool["name"]: tool for tool in self._expander.scope.output(child.id)["tools"]}
            for name in entry.get("only", listed):
                if name not in listed:
                    message = f"{quote(entry['mcp'])} has no tool {quote(name)}"
                    return Error("INVALID_PARAMS", f"{message}; it has {', '.join(listed)}")
                if (entry["mcp"], name) not in claimed:
                    claimed.add((entry["mcp"], name))
                    offered = name_for_model(name)
                    if offered in self._tools:
                        offered = name_for_model(f"{entry['mcp']}_{name}")
                    described = listed[name]["description"], listed[name]["parameters"]
                    self._tools.setdefault(offered, _Tool(position, entry, *described, name))
        return None

    def _describe(self, entry: Json) -> tuple[str, Json]:
        if "template" in entry:
            graph = self._expander.templates.get(entry["template"], {})
            defaults = {key: {"default": value} for key, value in graph.get("input", {}).items()}
            schema = graph.get("input_schema", {})
            description = f"Run the workflow {entry['template']}."
            schema = {**schema, "properties": defaults | schema.get("properties", {})}
        else:
            kind = self._expander.compiler.catalogue.get(entry["type"])
            description, schema = (kind.description, kind.params_schema or {}) if kind else ("", {})
        return entry.get("description", description), entry.get("parameters", schema)

    def _use_tools(self, turn: str, reply: Json) -> Generator[list[PlannedNode] | None]:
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
            content = self._note_on_edits(f"{turn}-call-{index}") + _both_ends(text)
            result = {"content": content, "is_error": failed}
            self._history.append({"role": "tool", "tool_call_id": call["id"], **result})

    def _refusal(self, index: int, call: Json) -> str:
        if index >= TOOL_CALLS_PER_TURN:
            return f"a turn may make at most {TOOL_CALLS_PER_TURN} calls"
        if (tool := self._tools.get(call["name"])) is None:
            return f"there is no tool {quote(call['name'])}; the tools are {', '.join(self._tools)}"
        return _arguments_refusal(tool, call["arguments"])

    def _call_nodes(self, name: str, call: Json) -> list[PlannedNode]:
        tool = self._tools[call["name"]]
        entry = tool.entry
        spec = NodeSpec(
            type=type_of(entry),
            label=call["name"],
            timeout=entry.get("timeout_ms", 0),
            allow_failure=True,
        )
        arguments = call["arguments"]
        if not needs_approval(entry):
            return [self._child(name, spec, partial(self._call_params, tool, arguments))]
        question = {
            "prompt": f"Let the agent call {call['name']}?",
            "context": {"tool": call["name"], "arguments": call["arguments"]},
            **({"approvers": entry["approvers"]} if "approvers" in entry else {}),
        }
        supply = CallQuestion(question, partial(self._answer_refusal, tool, arguments))
        ask = self._child(f"{name}-approval", NodeSpec(type="human"), supply)
        work = self._child(name, spec, partial(self._approved_params, tool, arguments, ask.id))
        ask.successors, ask.handled = [work.id], frozenset({"rejected"})
        work.upstream, work.plain_sources = [ask.id], [ask.id]
        return [ask, work]

    def _answer_refusal(self, tool: _Tool, arguments: Json, edits: Json) -> str:
        """Checks an edit as the call's start will, so that a bad one uses up no approval."""
        if (refusal := _edit_refusal(tool, arguments, edits)) or not edits:
            return refusal
        compiler = self._expander.compiler
        try:
            params = self._call_params(tool, arguments | edits)
            if "template" in tool.entry:
                body = compiler.lenient().compile_body(
                    self._expander.templates[params["template"]], 1
                )
                compiler.input_for(body, params["input"])
            elif kind := compiler.catalogue.get(type_of(tool.entry)):
                return "; ".join(map(str, params_problems(kind, params)))
        except (EvaluationError, InvalidGraphError) as error:
            return str(error)
        return ""

    def _failure_of(self, child: PlannedNode) -> Error:
        node = self._nodes[child.id]
        return failure_of(node, self._expander.scope.error(node))

    def _outcome(self, name: str) -> tuple[str, bool]:
        node = self._nodes[f"{self._node.id}/{name}"]
        ask = self._nodes.get(f"{node.id}-approval")
        if ask and ask.error:
            return f"the call was not made: {ask.error.message}", True
        text = self._expander.scope.text(node.output).decode()
        if node.error:
            return f"{node.error.reason}: {node.error.message}\n{text}".strip(), True
        output = decode(text or "null")
        if node.type == "mcp":
            output = output.get("text") or output
        return output if isinstance(output, str) else text, False

    def _note_on_edits(self, name: str) -> str:
        ask = self._nodes.get(f"{self._node.id}/{name}-approval")
        if not ask or ask.status != COMPLETED:
            return ""
        edits = decode(self._expander.scope.text(ask.output))["data"]
        if not (edits and isinstance(edits, dict)):
            return ""
        shown = _both_ends(encode(edits).decode())
        return f"The approver changed these arguments before the call: {shown}\n"

    def _turn_params(self, history_length: int) -> Json:
        given = self._expander.scope.params(self._node)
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

    def _approved_params(self, tool: _Tool, arguments: Json, question_id: str) -> Json:
        edits = self._expander.scope.output(question_id)["data"]
        if not isinstance(edits, dict):
            return self._call_params(tool, arguments)
        if refusal := _edit_refusal(tool, arguments, edits):
            raise InvalidEditError(f"the approver's arguments were refused: {refusal}")
        return self._call_params(tool, arguments | edits)

    def _call_params(self, tool: _Tool, arguments: Json) -> Json:
        node, compiler = self._node, self._expander.compiler
        if node.template and any(
            hole[:2] == ("tools", tool.position) for hole in node.template.holes
        ):
            written = node.spec.params["tools"][tool.position]
            template = fixed_params(written, compiler.catalogue, compiler.limits)
            arguments = arguments | template.render(self._expander.scope.at(node))
        else:
            arguments = arguments | tool.entry.get("params", {})
        if "mcp" in tool.entry:
            return {"server": tool.entry["mcp"], "tool": tool.mcp_name, "arguments": arguments}
        if "template" in tool.entry:
            return {"template": tool.entry["template"], "input": arguments}
        return arguments

    def _child(
        self, name: str, spec: NodeSpec, supply: Callable[[], Json] | None = None
    ) -> PlannedNode:
        parent, kind = self._node, self._expander.compiler.catalogue.get(spec.type)
        child = PlannedNode(f"{parent.id}/{name}", spec, kind, [], [], [], evaluates=True)
        child.parent, child.frame, child.supply = parent.id, parent.frame, supply
        child.grows = kind.grows if kind else ""
        return child


def _arguments_refusal(tool: _Tool, arguments: Json) -> str:
    if not isinstance(arguments, dict):
        return "the arguments are not a JSON object"
    # An approver must not be shown an argument that would not be used.
    if fixed := sorted(arguments.keys() & tool.entry.get("params", {})):
        return f"these arguments cannot be set: {', '.join(fixed)}"
    if "parameters" not in tool.entry:
        return ""
    # What the author's schema does not name, the model may not set.
    schema = Schema({"additionalProperties": False, **tool.entry["parameters"]})
    return "; ".join(mismatch.describe("arguments") for mismatch in schema.mismatches(arguments))


def _edit_refusal(tool: _Tool, arguments: Json, edits: Json) -> str:
    """Edits override the model's arguments key by key."""
    return _arguments_refusal(tool, arguments | edits if isinstance(edits, dict) else edits)


def _both_ends(text: str) -> str:
    """The end of a long result is kept too, since that is where errors and exit codes are."""
    if len(text) <= TOOL_RESULT_CHARS:
        return text
    half = TOOL_RESULT_CHARS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out]\n{text[-half:]}"


def _offered(tool: _Tool) -> Json:
    """Its schema, without the arguments that the author has fixed."""
    schema, fixed = tool.parameters, tool.entry.get("params", {})
    properties = {k: v for k, v in schema.get("properties", {}).items() if k not in fixed}
    required = [name for name in schema.get("required", ()) if name not in fixed]
    return {**schema, "type": "object", "properties": properties, "required": required}
