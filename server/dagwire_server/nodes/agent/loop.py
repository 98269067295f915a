"""An `agent` node: an `ai` child for each turn, and beside each other a child for each call.

While it runs, the conversation is stored nowhere as a whole. It is read from the children, so it is
as durable as they are.
"""

from collections.abc import Generator
from functools import partial

from dagwire.execution.reports import ErrorKind
from dagwire_server.base.limits import TOOL_CALLS_PER_TURN
from dagwire_server.base.values import Json, encode, quote
from dagwire_server.core.children.expander import JOIN, Expander, Steps, when_loaded
from dagwire_server.core.ending import failure_of
from dagwire_server.core.records import Error, NodeState, Result
from dagwire_server.core.transitions import COMPLETED
from dagwire_server.core.values import NotLoadedError
from dagwire_server.graph.plan import PlannedNode
from dagwire_server.graph.spec import NodeSpec
from dagwire_server.graph.tools import tools_of
from dagwire_server.nodes.agent.calls import Calls
from dagwire_server.nodes.agent.history import History, Mark
from dagwire_server.nodes.agent.results import both_ends, tool_result
from dagwire_server.nodes.agent.toolbox import Tool, Toolbox, ToolCall, own_name
from dagwire_server.nodes.ai import archive
from dagwire_server.nodes.ai.schemas import SETTINGS

_DEFAULT_TURNS = 10
_DEFAULT_RETRIES = 2
"""An empty answer or a busy provider should not waste all the turns before it."""
_TASK = {
    "type": "object",
    "properties": {"prompt": {"type": "string", "description": "The task, with all its facts."}},
    "required": ["prompt"],
}

type _Children[Outcome] = Generator[list[PlannedNode] | NotLoadedError | None, None, Outcome]


def from_last_turn(children: list[NodeState]) -> list[str]:
    """What the agent has told the model of earlier turns stands."""
    # A call of a tool is labelled with the tool's name.
    turns = (at for at, child in enumerate(children) if child.type == "ai" and not child.label)
    return [child.id for child in children[max(turns, default=0) :]]


class Agent:
    def __init__(self, expander: Expander, node: PlannedNode) -> None:
        self._expander = expander
        self._nodes = expander.state.nodes
        self._node = node
        # Whatever decides which children there are holds no template.
        self._fixed = node.template.skeleton if node.template else node.spec.params
        self._calls = Calls(expander, node)
        self._history = History(expander.compiler.limits)

    def steps(self) -> Steps:
        toolbox = yield from self._gather_tools()
        if isinstance(toolbox, Error):
            return Result(error=toolbox)
        most, archived = int(self._fixed.get("max_turns", _DEFAULT_TURNS)), None
        retry = self._node.spec.retry
        for number in range(most):
            spec = NodeSpec(type="ai", retry=_DEFAULT_RETRIES if retry is None else retry)
            supply = partial(self._turn_params, toolbox, self._history.mark())
            turn = self._calls.child(f"turn-{number}", spec, supply)
            yield [turn]
            yield JOIN
            if isinstance(reply := (yield from self._outcome(turn)), Error):
                return Result(error=reply)
            archived = reply.get("archived", archived)
            self._history.add_reply(reply)
            if not reply["tool_calls"]:
                output = yield from when_loaded(partial(self._output, reply, number + 1, archived))
                return Result(encode(output))
            if number + 1 < most:
                yield from self._use_tools(f"turn-{number}", reply["tool_calls"], toolbox)
        message = f"the model still calls tools after {most:,} turns"
        return Result(error=Error("MAX_ITERATIONS", message, ErrorKind.EXHAUSTED))

    def _gather_tools(self) -> _Children[Toolbox | Error]:
        wanted: list[tuple[Tool, tuple[str, ...]]] = []
        listings = {}
        for position, entry in enumerate(tools_of(self._fixed)):
            if "mcp" in entry:
                spec = NodeSpec(type="mcp", params={"server": entry["mcp"]}, retry=2)
                listings[position] = entry, self._calls.child(f"tools-{position}", spec)
            else:
                wanted.append((self._own_tool(position, entry), (own_name(entry),)))
        if listings:
            yield [child for _, child in listings.values()]
            yield JOIN
        # An entry that names a tool wins over one that offers all, or its approval could be dodged.
        claimed = set()
        for position in sorted(listings, key=lambda at: "only" not in listings[at][0]):
            entry, child = listings[position]
            if isinstance(listing := (yield from self._outcome(child)), Error):
                return listing
            listed = {tool["name"]: tool for tool in listing["tools"]}
            for name in entry.get("only", listed):
                if name not in listed:
                    message = f"{quote(entry['mcp'])} has no tool {quote(name)}"
                    return Error("INVALID_PARAMS", f"{message}; it has {', '.join(listed)}")
                if (entry["mcp"], name) not in claimed:
                    claimed.add((entry["mcp"], name))
                    about, schema = listed[name]["description"], listed[name]["parameters"]
                    tool = Tool(position, entry, about, schema, mcp_name=name)
                    wanted.append((tool, (name, f"{entry['mcp']}_{name}")))
        return Toolbox(wanted)

    def _own_tool(self, position: int, entry: Json) -> Tool:
        is_agent = entry.get("type") == "agent"
        if is_agent:
            about, schema = "Give a task to another agent, and get its answer.", _TASK
        elif "template" in entry:
            graph = self._expander.templates.get(entry["template"], {})
            defaults = {key: {"default": value} for key, value in graph.get("input", {}).items()}
            about, schema = f"Run the workflow {entry['template']}.", graph.get("input_schema", {})
            schema = {**schema, "properties": defaults | schema.get("properties", {})}
        else:
            kind = self._expander.compiler.catalogue.get(entry["type"])
            about, schema = (kind.description, kind.params_schema or {}) if kind else ("", {})
        about, schema = entry.get("description", about), entry.get("parameters", schema)
        return Tool(position, entry, about, schema, is_closed=is_agent or "parameters" in entry)

    def _use_tools(self, turn: str, calls: list[Json], toolbox: Toolbox) -> _Children[None]:
        children: list[PlannedNode] = []
        answered: dict[int, tuple[Json, bool]] = {}
        for index, call in enumerate(calls):
            if index >= TOOL_CALLS_PER_TURN:
                answered[index] = f"a turn may make at most {TOOL_CALLS_PER_TURN} calls", True
            elif isinstance(found := toolbox.resolve(call), ToolCall):
                children += self._calls.nodes(f"{turn}-call-{index}", *found)
            else:
                answered[index] = both_ends(found[0]), found[1]
        if children:
            yield children
            yield JOIN
        for index, call in enumerate(calls):
            read = partial(self._result_of, f"{self._node.id}/{turn}-call-{index}")
            content, is_error = answered.get(index) or (yield from when_loaded(read))
            self._history.add_result(call["id"], content, is_error)

    def _result_of(self, call_id: str) -> tuple[Json, bool]:
        ask = self._nodes.get(f"{call_id}-approval")
        return tool_result(self._nodes[call_id], ask, self._expander.scope)

    def _outcome(self, child: PlannedNode) -> _Children[Json | Error]:
        """Its output, or its failure as the agent's."""
        node, scope = self._nodes[child.id], self._expander.scope
        if node.status == COMPLETED:
            return (yield from when_loaded(lambda: scope.output(node.id)))
        return failure_of(node, (yield from when_loaded(lambda: scope.error(node))))

    def _turn_params(self, toolbox: Toolbox, mark: Mark) -> Json:
        given = self._expander.scope.params(self._node)
        params = {name: given[name] for name in SETTINGS if name in given} | {"shorten": True}
        if toolbox.offer:
            params["tools"] = toolbox.offer
        if not toolbox.offer or (mark.length and params.get("tool_choice") == "required"):
            params.pop("tool_choice", None)  # A model that must always call could never answer.
        earlier = given.get("messages", [])
        if not mark.length and archive.is_due(earlier):
            prompt = {"prompt": given["prompt"]} if "prompt" in given else {}
            return params | prompt | {"messages": earlier, "archive": True}
        return params | {"messages": earlier + self._added(given, mark)}

    def _added(self, given: Json, mark: Mark) -> list[Json]:
        prompt = [{"role": "user", "content": given["prompt"]}] if "prompt" in given else []
        return prompt + self._history.messages(mark)

    def _output(self, reply: Json, turns: int, archived: list[Json] | None) -> Json:
        """`archived` stands for the messages that it was given, so that they are not copied."""
        given = self._expander.scope.params(self._node)
        earlier = archived or given.get("messages", [])
        answer = {name: reply[name] for name in ("text", "json") if name in reply}
        messages = earlier + self._added(given, self._history.mark())
        return {**answer, "turns": turns, "messages": messages}
