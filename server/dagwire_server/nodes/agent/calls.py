"""The nodes that make one call of a tool: the call itself, and the question that may precede it."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from dagwire_server.base.values import Json
from dagwire_server.core.approvals import CallQuestion
from dagwire_server.core.children.expander import Expander
from dagwire_server.expr import EvaluationError, Template
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.graph.json_schema import InvalidSchemaError, Schema
from dagwire_server.graph.params import params_problems
from dagwire_server.graph.plan import PlannedNode
from dagwire_server.graph.spec import NodeSpec
from dagwire_server.graph.tools import type_of
from dagwire_server.nodes.agent import options
from dagwire_server.nodes.agent.toolbox import Tool
from dagwire_server.nodes.builtin import as_text

_MCP_INLINE_BYTES = 16 * 1024
"""Whatever is inline passes through the engine again with every turn."""
_FORM_KEYWORDS = frozenset(
    {"type", "title", "description", "enum", "minLength", "maxLength", "minItems", "maxItems"}
    | {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
)
"""A form would send a `default`, or a part of a nested object, in place of the model's argument."""


class InvalidEditError(EvaluationError):
    reason = "INVALID_PARAMS"


class Calls:
    def __init__(self, expander: Expander, agent: PlannedNode) -> None:
        self._expander = expander
        self._agent = agent

    def child(
        self, name: str, spec: NodeSpec, supply: Callable[[], Json] | None = None
    ) -> PlannedNode:
        parent, kind = self._agent, self._expander.compiler.catalogue.get(spec.type)
        child = PlannedNode(f"{parent.id}/{name}", spec, kind, [], [], [], evaluates=True)
        child.parent, child.frame, child.supply = parent.id, parent.frame, supply
        child.grows = kind.grows if kind else ""
        return child

    def nodes(self, name: str, tool_name: str, tool: Tool, arguments: Json) -> list[PlannedNode]:
        entry, limits = tool.entry, self._expander.compiler.limits
        supply = partial(self._params, tool, arguments)
        work = self.child(name, options.call_spec(entry, tool_name), supply)
        work.keys = options.limiter_keys(entry, self._written(tool), limits)
        if work.grows == "agent":  # It reads its own tools from its spec, as any agent does.
            work.template = self._fixed_params(tool)
            written = self._written(tool) if work.template else entry
            work.spec.params = written.get("params", {})
        if not options.must_ask(tool, arguments, limits):
            return [work]
        question = {
            "prompt": f"Let the agent call {tool_name}?",
            "context": {"tool": tool_name, "arguments": arguments},
            **({"approvers": entry["approvers"]} if "approvers" in entry else {}),
            **({"schema": form} if (form := _form(tool)) else {}),
        }
        check = CallQuestion(question, partial(self._answer_refusal, tool, arguments))
        ask = self.child(f"{name}-approval", options.question_spec(entry), check)
        work.supply = partial(self._approved_params, tool, arguments, ask.id)
        ask.successors, ask.handled = [work.id], frozenset({"rejected"})
        work.upstream, work.plain_sources = [ask.id], [ask.id]
        return [ask, work]

    def _answer_refusal(self, tool: Tool, arguments: Json, edits: Json) -> str:
        """Checks an edit as the call's start will, so that a bad one uses up no approval."""
        if (refusal := _edit_refusal(tool, arguments, edits)) or not edits:
            return refusal
        compiler = self._expander.compiler
        try:
            params = self._params(tool, arguments | edits)
            if "template" in tool.entry:
                saved = self._expander.templates[params["template"]]
                compiler.input_for(compiler.lenient().compile_body(saved, 1), params["input"])
            elif "mcp" in tool.entry:
                return _remote_refusal(tool, params["arguments"])
            elif kind := compiler.catalogue.get(type_of(tool.entry)):
                return "; ".join(map(str, params_problems(kind, params)))
        except (EvaluationError, InvalidGraphError) as error:
            return str(error)
        return ""

    def _approved_params(self, tool: Tool, arguments: Json, question_id: str) -> Json:
        edits = self._expander.scope.output(question_id)["data"]
        if not isinstance(edits, dict):
            return self._params(tool, arguments)
        if refusal := _edit_refusal(tool, arguments, edits):
            raise InvalidEditError(f"the approver's arguments were refused: {refusal}")
        return self._params(tool, arguments | edits)

    def _params(self, tool: Tool, arguments: Json) -> Json:
        entry, scope = tool.entry, self._expander.scope
        template = self._fixed_params(tool)
        fixed = template.render(scope.at(self._agent)) if template else entry.get("params", {})
        if "mcp" in entry:
            call = {"server": entry["mcp"], "tool": tool.mcp_name, "arguments": arguments | fixed}
            return call | {"inline_bytes": _MCP_INLINE_BYTES}
        if "template" in entry:
            return {"template": entry["template"], "input": arguments | fixed}
        if entry["type"] == "agent":
            # The arguments are only ever text for it, so a model cannot give it tools or settings.
            task = arguments["prompt"] if arguments.keys() == {"prompt"} else arguments
            return self._model() | fixed | {"prompt": as_text(task)}
        return (self._model() if entry["type"] == "ai" else {}) | arguments | fixed

    def _model(self) -> dict[str, Json]:
        """Whoever chose the agent's model did not choose to tell the default provider anything."""
        given = self._expander.scope.params(self._agent)
        return {"model": given["model"]} if "model" in given else {}

    def _fixed_params(self, tool: Tool) -> Template | None:
        """None if they hold no placeholder."""
        if not (written := self._written(tool, "params")):
            return None
        compiler = self._expander.compiler
        return options.fixed_params(written, compiler.catalogue, compiler.limits)

    def _written(self, tool: Tool, *field: str) -> Json:
        """Its entry as the author wrote it, or None if it, or that field, has no placeholder."""
        template, start = self._agent.template, ("tools", tool.position, *field)
        if template and any(place[: len(start)] == start for place in template.placeholders):
            return self._agent.spec.params["tools"][tool.position]
        return None


def _edit_refusal(tool: Tool, arguments: Json, edits: Json) -> str:
    """Edits override the model's arguments key by key."""
    return tool.refusal(arguments | edits if isinstance(edits, dict) else edits)


def _remote_refusal(tool: Tool, arguments: Json) -> str:
    """A schema that is malformed or too costly to check is left to the MCP server."""
    try:
        schema = Schema(tool.parameters, from_plan=True)
    except InvalidSchemaError:
        return ""
    return "; ".join(mismatch.describe("arguments") for mismatch in schema.mismatches(arguments))


def _form(tool: Tool) -> Json:
    """A schema for the edits, which requires nothing and refuses nothing that the tool takes."""
    properties = tool.offered.get("properties")
    if not (properties and isinstance(properties, dict)):
        return None
    fields = {
        name: {key: value for key, value in schema.items() if key in _FORM_KEYWORDS}
        for name, schema in properties.items()
        if isinstance(schema, dict)
    }
    with suppress(InvalidSchemaError):
        Schema(form := {"properties": fields}, from_plan=True)
        return form
    return None
