"""Describes a model call, an agent or a tool call by OpenTelemetry's GenAI conventions."""

from typing import Any, NamedTuple

from opentelemetry.trace import SpanKind

from dagwire_server.base.values import decode
from dagwire_server.core.records import Ending, NodeState
from dagwire_server.core.state import RunState

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "bedrock-mantle": "aws.bedrock",
    "google": "gcp.gemini",
    "google-cloud": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
"""By kind, where the conventions have another name."""


class Operation(NamedTuple):
    name: str
    kind: SpanKind
    attributes: dict[str, Any]


def operations_of(state: RunState, ending: Ending) -> list[Operation]:
    """The outermost comes first. A tool that is an agent or a model call is two operations."""
    if not (node := state.nodes.get(ending.node_id)):
        return []
    found = []
    parent = state.nodes.get(node.parent)
    if node.label and parent and parent.type == "agent" and not _repeats(parent):
        tool = {
            "tool.name": node.label,
            "tool.type": "function",
            "tool.call.id": _call_id(state, node),
        }
        found.append(_operation("execute_tool", node.label, tool))
    if node.type == "ai" and node.children is None:
        found.append(_chat(node, ending))
    elif node.type == "agent" and not _repeats(node):
        name = node.label or _written_id(node.id)
        agent = {"agent.name": name, "agent.id": node.id, "conversation.id": state.run_id}
        found.append(_operation("invoke_agent", name, agent | _origin_of_turns(state, node)))
    return found


def _chat(node: NodeState, ending: Ending) -> Operation:
    metadata = decode(ending.metadata or node.metadata or "{}")
    attributes = _origin(metadata)
    if node.attempts == ending.attempt:  # Otherwise the node already has the next one's figures.
        attributes |= {
            "usage.input_tokens": node.attempt_usage.input_tokens,
            "usage.output_tokens": node.attempt_usage.output_tokens,
            "usage.cache_read.input_tokens": metadata.get("cached_tokens"),
            "usage.cache_creation.input_tokens": metadata.get("cache_write_tokens"),
            "response.finish_reasons": [*filter(None, [metadata.get("stop_reason")])],
        }
    return _operation("chat", attributes["request.model"], attributes, SpanKind.CLIENT)


def _call_id(state: RunState, call: NodeState) -> str:
    turn_id, _, index = call.id.rpartition("-call-")
    turn = state.nodes.get(turn_id)
    ids = decode(turn.metadata or "{}").get("tool_call_ids", ()) if turn else ()
    return str(ids[int(index)]) if index.isdecimal() and int(index) < len(ids) else ""


def _origin(metadata: dict[str, Any]) -> dict[str, Any]:
    kind = metadata.get("kind", "")
    model = metadata.get("model", "").partition("/")[2]
    return {"provider.name": _PROVIDERS.get(kind, kind), "request.model": model}


def _origin_of_turns(state: RunState, agent: NodeState) -> dict[str, Any]:
    turn = state.nodes.get(f"{agent.id}/turn-0")
    return _origin(decode(turn.metadata or "{}")) if turn else {}


def _repeats(node: NodeState) -> bool:
    """The parent of a `for_each` or a loop has its children's type, but does none of their work."""
    own = f"{node.id}/turn-", f"{node.id}/tools-"
    return bool(node.children and not node.children[0].startswith(own))


def _written_id(node_id: str) -> str:
    """Without an item's number, since a span's name must not differ for each item."""
    return next((step for step in reversed(node_id.split("/")) if not step.isdecimal()), node_id)


def _operation(
    operation: str, subject: str, attributes: dict[str, Any], kind: SpanKind = SpanKind.INTERNAL
) -> Operation:
    named = {f"gen_ai.{key}": value for key, value in attributes.items()}
    named["gen_ai.operation.name"] = operation
    return Operation(f"{operation} {subject}".rstrip(), kind, named)
