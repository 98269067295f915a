"""Keeps a model's reply in a node's output, and puts it together again to send it back.

The output has the text and the tool calls, which are masked on their way back. Its `reply` has the
rest: the reasoning, the signatures and the order of the parts.
"""

import hashlib
import secrets
from collections.abc import Iterator
from typing import Any

import msgspec
from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_core import to_jsonable_python

from dagwire_server.base.values import Json
from dagwire_server.nodes.ai.exchange import Question
from dagwire_server.nodes.ai.process.tools import legal_name, renamed_arguments
from dagwire_server.nodes.builtin import as_text, with_json

_MARKS = ("id", "signature", "provider_details")
_ORIGIN = ("model_name", "provider_name", "canonical_system")
_DETAILS = ("input_transformations",)
"""What the library reads in earlier responses."""


def tool_calls_of(response: ModelResponse, question: Question) -> list[Json]:
    """With ids that are new to the conversation: some servers give none, or count from 0."""
    tools = {legal_name(tool["name"]): tool for tool in question.tools}
    taken = {""} | {call["id"] for each in question.messages for call in each.get("tool_calls", ())}
    calls = []
    for part in response.tool_calls:
        call_id = part.tool_call_id or ""
        taken.add(call_id := f"call_{secrets.token_hex(12)}" if call_id in taken else call_id)
        tool, arguments = tools.get(part.tool_name, {"name": part.tool_name}), _arguments(part.args)
        if isinstance(arguments, dict):
            own = {new: old for old, new in renamed_arguments(tool.get("parameters")).items()}
            arguments = {own.get(name, name): value for name, value in arguments.items()}
        calls.append({"id": call_id, "name": tool["name"], "arguments": arguments})
    return calls


def reply_of(response: ModelResponse, provider: str) -> Json:
    """None if the text and the calls say it all."""
    parts = []
    for part in response.parts:
        kept = _given(part, (*_MARKS, "provider_name"))
        if isinstance(part, ThinkingPart):
            parts.append({"type": "thinking", "content": part.content, **kept})
        elif isinstance(part, TextPart):
            parts.append({"type": "text", "length": len(part.content), **kept})
        elif isinstance(part, ToolCallPart):
            parts.append({"type": "call", **kept})
    details = {
        key: value for key, value in (response.provider_details or {}).items() if key in _DETAILS
    }
    if not (details or any(part.keys() & {"content", *_MARKS} for part in parts)):
        return None
    origin = _given(response, _ORIGIN) | ({"provider_details": details} if details else {})
    reply = to_jsonable_python(
        {"provider": provider, "origin": origin, "parts": parts}, bytes_mode="base64"
    )
    return {**reply, "checksum": _checksum(reply)}


def response_of(message: Json, provider: str, schemas: dict[str, Json]) -> ModelResponse:
    """`schemas` are the tools', by name."""
    calls = [_as_offered(call, schemas.get(call["name"])) for call in message.get("tool_calls", ())]
    reply = message.get("reply") or {}
    if reply.get("provider") != provider or reply.get("checksum") != _checksum(reply):
        reply = {"origin": {}, "parts": []}
    return ModelResponse(
        [*_parts("".join(message["content"]), calls, reply["parts"])], **reply["origin"]
    )


def _parts(
    text: str, calls: list[Json], layout: list[Json]
) -> Iterator[TextPart | ThinkingPart | ToolCallPart]:
    texts_left = sum(part["type"] == "text" for part in layout)
    for part in layout:
        marks = {name: part[name] for name in (*_MARKS, "provider_name") if name in part}
        if part["type"] == "thinking":
            yield ThinkingPart(part["content"], **marks)
        elif part["type"] == "text":
            texts_left -= 1
            # Masking may have changed the length, so the last one takes what is left.
            length = part["length"] if texts_left else len(text)
            # Claude refuses blank text, but Gemini and OpenAI may have marked one and want it back.
            if text[:length].strip() or marks.keys() & _MARKS:
                yield TextPart(text[:length], **marks)
            text = text[length:]
        elif calls:
            yield ToolCallPart(**calls.pop(0), **marks)
    if text.strip():
        yield TextPart(text)
    yield from (ToolCallPart(**call) for call in calls)


def _as_offered(call: Json, schema: Json) -> Json:
    arguments, names = call["arguments"], renamed_arguments(schema)
    # Providers refuse a conversation in which a call's arguments are not an object.
    given = arguments if isinstance(arguments, dict) else {"INVALID_JSON": arguments}
    offered = {names.get(name, name): value for name, value in given.items()}
    return {"tool_name": legal_name(call["name"]), "args": offered, "tool_call_id": call["id"]}


def _arguments(written: Json) -> Json:
    """An object, or what the model wrote if that is none."""
    if isinstance(written, dict):
        return written
    parsed = with_json({}, (written or "").strip() or "{}").get("json")
    if isinstance(parsed, str):  # Some servers encode it twice.
        parsed = with_json({}, parsed).get("json")
    return parsed if isinstance(parsed, dict) else as_text(written)


def _given(source: Any, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(source, name, None))}


def _checksum(reply: Json) -> str:
    content = [reply.get(name) for name in ("provider", "origin", "parts")]
    return hashlib.blake2b(msgspec.json.encode(content, order="sorted"), digest_size=8).hexdigest()
