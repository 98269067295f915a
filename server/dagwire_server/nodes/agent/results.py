"""What a model is told of a call that has ended: text, and the files that came with it."""

import base64
from contextlib import suppress

from dagwire_server.base.limits import TOOL_RESULT_CHARS
from dagwire_server.base.values import Json, decode, encode
from dagwire_server.core.records import NodeState
from dagwire_server.core.scope import RunScope
from dagwire_server.core.transitions import COMPLETED
from dagwire_server.expr import EvaluationError
from dagwire_server.nodes.ai.parts import is_text
from dagwire_server.nodes.builtin import as_text, with_json

_MOST_ATTACHMENTS = 16
_LARGEST_ATTACHMENT = 20 * 2**20
_MARKS = (b'"$blob"', b'"media_type"', b'"mimeType"', b'"turns"')
"""An output that has none of these holds no attachment and no conversation."""
_AGENT_OUTPUT = {"text", "turns", "messages"}


def tool_result(node: NodeState, ask: NodeState | None, scope: RunScope) -> tuple[Json, bool]:
    """The content of the message, and whether it is an error. Secrets stay masked."""
    if ask and ask.error:
        return both_ends(f"the call was not made: {ask.error.message}"), True
    attachments: list[Json] = []
    try:
        text = _text_of(node, scope.text(node.output), attachments)
    except EvaluationError as unreadable:
        text = f"the call has ended, but its result cannot be shown: {unreadable}"
    if error := node.error:
        rest = text.removeprefix(error.message) if node.type == "mcp" else text
        text = f"{error.reason}: {error.message}\n{rest.lstrip()}".strip()
    text = _note_on_edits(ask, scope) + both_ends(text)
    if not attachments:
        return text, bool(error)
    return [*([{"type": "text", "text": text}] if text else []), *attachments], bool(error)


def both_ends(text: str) -> str:
    """The end of a long result is kept too, since that is where errors and exit codes are."""
    if len(text) <= TOOL_RESULT_CHARS:
        return text
    half = TOOL_RESULT_CHARS // 2
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out]\n{text[-half:]}"


def _text_of(node: NodeState, stored: bytes, attachments: list[Json]) -> str:
    is_plain = node.type not in ("mcp", "agent") and not any(mark in stored for mark in _MARKS)
    if not stored or (is_plain and not stored.startswith(b'"')):
        return stored.decode()
    match node.type, decode(stored):
        case "mcp", {"content": list(blocks)} as output:
            return _mcp_text(blocks, output, attachments)
        case "agent", {"text": str(text)} as output:
            return as_text(output.get("json", text))
        case _, output:
            return as_text(_lift(output, attachments))


def _mcp_text(blocks: list[Json], output: Json, attachments: list[Json]) -> str:
    lines = [_block_text(block, attachments) for block in blocks]
    # A server should repeat its structured content as text, and the model needs only one of them.
    if "json" in output and not _is_said(output["json"], blocks, output.get("text")):
        lines.append(as_text(output["json"]))
    return "\n".join(filter(None, lines))


def _is_said(value: Json, blocks: list[Json], whole_text: Json) -> bool:
    """Python's SDK puts a value that is no object under `result`, and gives each item a block."""
    holders = (block.get("resource", block) for block in blocks if isinstance(block, dict))
    texts = [each["text"] for each in holders if isinstance(each, dict) and each.get("text")]
    if not texts:
        return False
    parsed = [with_json({}, str(text)).get("json", text) for text in (*texts, whole_text)]
    return value in parsed or any(value == {"result": x} for x in (*parsed, *texts, parsed[:-1]))


def _block_text(block: Json, attachments: list[Json]) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"uri": uri, "text": str(text)}}:
            return f"[{uri}]\n{text}"
        case {"type": "resource", "resource": {"uri": uri, "blob": data} as resource}:
            part = _part(resource.get("mimeType", "application/octet-stream"), data)
            return f"[{uri}]" if _attach(part, attachments) else f"[{uri}: {_left_out(part)}]"
        case {"type": "image" | "audio", "mimeType": media_type, "data": data}:
            part = _part(media_type, data)
            return "" if _attach(part, attachments) else f"[{_left_out(part)}]"
    return as_text(block)


def _part(media_type: Json, data: Json) -> Json:
    if isinstance(data, dict):
        return data
    family = str(media_type).partition("/")[0]
    kind = family if family in ("image", "audio") else "document"
    return {"type": kind, "media_type": media_type, "data": data}


def _left_out(part: Json) -> str:
    return as_text(part) if "$blob" in part else f"{part.get('media_type')} that is left out"


def _lift(value: Json, attachments: list[Json]) -> Json:
    """Takes the files out of a value, and drops the conversations of the agents in it."""
    match value:
        case list():
            return [_lift(item, attachments) for item in value]
        case {"$blob": _}:
            _attach(value, attachments)
            return value
        case {"type": "image" | "document" | "audio", "data": data} if media_type := (
            value.get("media_type") or value.get("mimeType")
        ):
            is_inline = isinstance(data, str)
            if _attach(_part(media_type, data), attachments) and is_inline:
                return value | {"data": "[attached]"}
            return value
        case dict():
            dropped = "messages" if value.keys() >= _AGENT_OUTPUT else None
            return {k: _lift(member, attachments) for k, member in value.items() if k != dropped}
    return value


def _attach(part: Json, attachments: list[Json]) -> bool:
    """A tool may pass on any JSON from the web, so only a sound part counts."""
    if part in attachments:
        return True
    size = 0
    match part:
        case {"$blob": str(), "size": int(size), "media_type": str(media_type)}:
            part = {"$blob": part["$blob"], "size": size, "media_type": media_type}
        case {"data": str(data), "media_type": str(media_type)}:
            with suppress(ValueError):
                size = len(base64.b64decode(data, validate=True))
        case _:
            return False
    largest = TOOL_RESULT_CHARS if is_text(media_type.partition(";")[0]) else _LARGEST_ATTACHMENT
    if fits := 0 < size <= largest and len(attachments) < _MOST_ATTACHMENTS:
        attachments.append(part)
    return fits


def _note_on_edits(ask: NodeState | None, scope: RunScope) -> str:
    if not ask or ask.status != COMPLETED:
        return ""
    edits = decode(scope.text(ask.output))["data"]
    if not (edits and isinstance(edits, dict)):
        return ""
    shown = both_ends(encode(edits).decode())
    return f"The approver changed these arguments before the call: {shown}\n"
