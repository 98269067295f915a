"""A model's tool calls as parallel nodes, their results as messages, and an agent's messages."""

import hashlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import msgspec

from dagwire.results import Failure, Node

type ToolCalls = Iterable[Any] | None
"""A message's `tool_calls` or `content`, or a response's `output`, as SDK objects or as dicts."""
type ToolTypes = Mapping[str, str] | Collection[str]
"""The node type of each tool by its name, or the names of node types that are tools as they are."""

_REFUSED = "refused call"
"""The label of a node that stands in for a call which cannot run."""
_NOT_IN_IDS = re.compile(r"[^A-Za-z0-9_-]")
_LONGEST_ID = 100
"""Half of what a node's id may have, which leaves room for a prefix and a suffix."""


class _Downloads(Protocol):
    async def download(self, file: Any, /) -> bytes | None: ...


class _Call(NamedTuple):
    dialect: str
    id: str
    name: str
    arguments: object


def tool_nodes(calls: ToolCalls, types: ToolTypes, *, prefix: str = "") -> list[dict[str, Any]]:
    """Give a node for each call, in order, for `extend`. The arguments are never expanded.

    A model chooses the names, so `types` must say which it may use. A call of any other, or one
    whose arguments are no JSON object, becomes a `value` node whose output is `{"error": ...}`.
    `prefix` keeps ids apart where a provider numbers the calls of each turn afresh.
    """
    if not isinstance(types, Mapping):
        types = {name: name for name in ([types] if isinstance(types, str) else types)}
    if unsafe := {"graph", "agent"}.intersection(types.values()):
        raise ValueError(
            f"{min(unsafe)} cannot be a tool: a model could grant itself any type or secret"
        )
    nodes: dict[str, dict[str, Any]] = {}
    for call in _read(calls):
        node_id = stem = prefix + (_NOT_IN_IDS.sub("_", call.id[:_LONGEST_ID]) or "call")
        copies = 1
        while node_id in nodes:
            copies += 1
            node_id = f"{stem}-{copies}"
        nodes[node_id] = _node(node_id, call, types)
    return list(nodes.values())


def with_hashed_ids(calls: ToolCalls, nodes: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """End each node's id with a hash of its call, so that only the same call has the same id."""
    found = []
    for call, node in zip(_read(calls), nodes, strict=True):
        # A call with no id cannot be told from a new one that has the same arguments.
        identity = msgspec.json.encode(
            [ascii(call.id) if call.id else os.urandom(16), node], order="sorted"
        )
        found.append(node | {"id": f"{node['id']}-{hashlib.sha256(identity).hexdigest()[:16]}"})
    return found


def tool_messages(calls: ToolCalls, nodes: Mapping[str, Node]) -> list[dict[str, Any]]:
    """Give the messages that answer `calls`, in their provider's form, from `Extension.nodes`."""
    messages: list[dict[str, Any]] = []
    blocks: list[dict[str, Any]] = []
    for call, node in zip(_read(calls), nodes.values(), strict=True):
        result, failed = _result(node)
        text = result if isinstance(result, str) else msgspec.json.encode(result).decode()
        if call.dialect == "anthropic":
            block = {"tool_use_id": call.id, "content": text, "is_error": failed}
            blocks.append({"type": "tool_result", **block})
        elif call.dialect == "responses":
            messages.append({"type": "function_call_output", "call_id": call.id, "output": text})
        else:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": text})
    # Anthropic wants all the results of a turn in one message.
    return [*messages, {"role": "user", "content": blocks}] if blocks else messages


async def read_messages(client: _Downloads, messages: Iterable[Any]) -> list[dict[str, Any]]:
    """Give an agent's `messages` with each file of earlier messages replaced by what it holds."""
    whole: list[dict[str, Any]] = []
    for item in messages:
        whole += json.loads(await client.download(item) or b"") if "$blob" in item else [item]
    return whole


def refusal(node_id: str, why: Failure) -> dict[str, Any]:
    """The node for a call that cannot run, so that every call has a result and the log has it."""
    params = {"$literal": {"error": msgspec.structs.asdict(why)}}
    return {"id": node_id, "type": "value", "label": _REFUSED, "params": params}


def _read(calls: ToolCalls) -> Iterator[_Call]:
    """Leaves out the rest of a turn: text, reasoning, and tools that the provider ran itself."""
    for item in calls or ():
        kind = _field(item, "type")
        if kind == "tool_use":
            dialect, key, body, arguments = "anthropic", "id", item, "input"
        elif kind == "function_call":
            dialect, key, body, arguments = "responses", "call_id", item, "arguments"
        elif kind in ("function", None):
            body = _field(item, "function") or item  # Dagwire's own calls are flat.
            dialect, key, arguments = "chat", "id", "arguments"
        else:
            continue
        if (name := _field(body, "name")) is None and kind is None and body is item:
            raise TypeError(f"expected tool calls, but got a {type(item).__name__} with no name")
        yield _Call(dialect, str(_field(item, key) or ""), str(name), _field(body, arguments))


def _field(item: object, name: str) -> Any:
    return item.get(name) if isinstance(item, Mapping) else getattr(item, name, None)


def _node(node_id: str, call: _Call, types: Mapping[str, str]) -> dict[str, Any]:
    if call.name not in types:
        message = f"unknown tool: {json.dumps(call.name[:100])} (available: {', '.join(types)})"
        return refusal(node_id, Failure("NOT_ALLOWED", message))
    try:
        params = {"$literal": _arguments(call.arguments)}
    except (ValueError, RecursionError) as error:
        message = f"the arguments must be a JSON object: {error}"
        return refusal(node_id, Failure("INVALID_PARAMS", message))
    return {"id": node_id, "type": types[call.name], "label": call.name, "params": params}


def _arguments(given: object) -> dict[str, Any]:
    if given is None or given == "":  # How some providers call a tool that takes none.
        return {}
    # A dict is read again too: a provider's SDK lets NaN and lone surrogates through.
    text = given if isinstance(given, str) else json.dumps(given)
    return msgspec.json.decode(text, type=dict[str, Any])


def _result(node: Node) -> tuple[Any, bool]:
    """What the model is told, and whether that is an error."""
    if node.status == "completed":
        return node.output, node.label == _REFUSED
    unfinished = "the call has not ended, and will still run: do not make it again"
    why = node.error or Failure(node.status.upper(), node.skip_reason or unfinished)
    return {"error": why} | ({} if node.output is None else {"output": node.output}), True
