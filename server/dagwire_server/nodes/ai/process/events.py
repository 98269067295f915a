"""Rewrites a provider's server-sent events before the library reads them.

The library spends far longer on an event than this does, so deltas that arrive together are
joined. It also expects OpenAI's own stream, from which the servers that imitate it stray.
"""

from contextlib import suppress
from typing import Any

import msgspec

from dagwire_server.base.values import Json, decode, encode
from dagwire_server.nodes.ai.limits import EVENT_BYTES

_DONE = b"[DONE]"
_CHAT_TEXTS = ("content", "reasoning", "reasoning_content")
_BLOCK_TEXTS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "input_json_delta": "partial_json",
}
_RESPONSE_DELTAS = tuple(
    f"response.{name}.delta"
    for name in ("output_text", "function_call_arguments", "reasoning_summary_text")
)

type _Delta = tuple[Any, dict[str, Any], str]
"""What two deltas must share to be joined, and the object and the key that hold the text."""


class EventRewriter:
    def __init__(self, *, is_chat: bool) -> None:
        self._chat = _ChatRepairs() if is_chat else None
        self._rest = b""

    def feed(self, data: bytes) -> bytes:
        """Raises `ValueError` if an event has no end."""
        data = self._rest + data
        *blocks, self._rest = (data.replace(b"\r\n", b"\n") if b"\r" in data else data).split(
            b"\n\n"
        )
        if len(self._rest) > EVENT_BYTES:
            raise ValueError(f"an event is longer than {EVENT_BYTES:,} bytes")
        return self._rewrite(blocks)

    def finish(self) -> bytes:
        # Some servers ignore `stream`, and send one JSON object.
        is_whole = self._chat and self._rest.lstrip().startswith(b"{")
        last = b"data:" + self._rest.replace(b"\n", b"") if is_whole else self._rest
        ending = self._rewrite([last] if isinstance(_parse(last)[1], dict) or _DONE in last else [])
        return ending + b"".join(_write(b"", each) for each in self._held())

    def _held(self) -> list[Json]:
        return self._chat.take_usage() if self._chat else []

    def _rewrite(self, blocks: list[bytes]) -> bytes:
        events: list[tuple[bytes, Json]] = []
        last: _Delta | None = None
        for block in blocks:
            head, event = _parse(block)
            if not isinstance(event, dict):
                if self._chat and event == _DONE:
                    events += [(b"", each) for each in self._chat.end()]
                if event:
                    events.append((head, event))
                    last = None
                continue
            delta = None
            # What is too odd to be read here is left for the library to judge.
            with suppress(TypeError, AttributeError, LookupError):
                if self._chat:
                    self._chat.repair(event)
                elif usage := event.get("response", {}).get("usage"):
                    _count_thinking(usage, "input_tokens", "output_tokens")
                delta = _chat_delta(event) if self._chat else _typed_delta(event)
            if delta and last and delta[0] == last[0]:
                last[1][last[2]] += delta[1][delta[2]]
            else:
                events.append((head, event))
                last = delta
        return b"".join(_write(head, event) for head, event in events)


class _ChatRepairs:
    def __init__(self) -> None:
        self._calls: dict[Any, tuple[int, str, str]] = {}
        """By the server's index: the index that the call is given, its id and its name."""
        self._call_count = 0
        self._last_index: Any = 0
        self._last: Json = {}
        self._usage: Json = None
        self._has_finished = False

    def repair(self, chunk: Json) -> None:
        self._last = chunk
        # Some servers repeat the running total in every chunk, which the library would add up.
        self._usage = chunk.pop("usage", None) or self._usage
        for choice in chunk.get("choices") or ():
            delta = choice["delta"] = choice.get("delta") or choice.pop("message", None) or {}
            self._has_finished |= bool(choice.get("finish_reason"))
            for call in delta.get("tool_calls") or ():
                self._repair_call(call)

    def end(self) -> list[Json]:
        """Some servers say that they are done, but give no reason."""
        stop = self._chunk(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
        return [*([] if self._has_finished else [stop]), *self.take_usage()]

    def take_usage(self) -> list[Json]:
        usage, self._usage = self._usage, None
        if not isinstance(usage, dict):
            return []
        with suppress(TypeError):
            _count_thinking(usage, "prompt_tokens", "completion_tokens")
            if hits := usage.get("prompt_cache_hit_tokens"):
                usage["prompt_tokens_details"] = {"cached_tokens": hits}
        return [self._chunk(choices=[], usage=usage)]

    def _chunk(self, **fields: Json) -> Json:
        return {**self._last, **fields}

    def _repair_call(self, call: Json) -> None:
        """Servers give every call one index or none, repeat its name, or send an object."""
        function = call["function"] = call.get("function") or {}
        if not isinstance(function.get("arguments"), str | None):
            function["arguments"] = encode(function["arguments"]).decode()
        name, call_id = function.get("name") or "", call.get("id") or ""
        if call.get("index") is not None:
            self._last_index = call["index"]
        position, known_id, known_name = self._calls.get(self._last_index, (-1, "", ""))
        if name and known_name:
            opens = (function.get("arguments") or "").lstrip().startswith("{")
            is_new = call_id != known_id if call_id and known_id else name != known_name or opens
        else:
            is_new = position < 0
        if is_new:
            position, known_id, known_name = self._call_count, "", ""
            self._call_count += 1
        self._calls[self._last_index] = position, known_id or call_id, known_name or name
        call["index"], call["id"] = position, None if known_id else call_id or None
        function["name"] = None if known_name else name or None


def _count_thinking(usage: Json, read: str, written: str) -> None:
    """Some providers count a model's thinking only in the total."""
    usage[read], usage[written] = usage.get(read) or 0, usage.get(written) or 0
    usage[written] = max(usage[written], (usage.get("total_tokens") or 0) - usage[read])
    usage["total_tokens"] = usage[read] + usage[written]


def _chat_delta(chunk: Json) -> _Delta | None:
    if len(chunk["choices"]) != 1 or "error" in chunk:
        return None
    choice = chunk["choices"][0]
    delta = choice["delta"]
    names = [name for name, value in delta.items() if value and name != "role"]
    if len(names) != 1 or choice.get("finish_reason") or "error" in choice:
        return None
    if (name := names[0]) in _CHAT_TEXTS and isinstance(delta[name], str):
        return name, delta, name
    match delta.get("tool_calls"):
        case [{"id": None, "function": {"name": None, "arguments": str()} as function} as call]:
            if "extra_content" not in call:
                return call["index"], function, "arguments"
    return None


def _typed_delta(event: Json) -> _Delta | None:
    kind, delta = event["type"], event["delta"]
    if kind == "content_block_delta" and isinstance(delta[key := _BLOCK_TEXTS[delta["type"]]], str):
        return (event["index"], key), delta, key
    if kind in _RESPONSE_DELTAS and isinstance(delta, str):
        place = event["item_id"], event.get("content_index"), event.get("summary_index")
        return (kind, place), event, "delta"
    return None


def _parse(block: bytes) -> tuple[bytes, Json]:
    """The line that names the event, and its data: an object, or else bytes."""
    head, data = b"", []
    for line in block.split(b"\n"):
        if line.startswith(b"data:"):
            data.append(line[5:])
        elif line.startswith(b"event:"):
            head = line + b"\n"
        elif line.startswith(b"error:"):  # llama.cpp has reported errors so.
            data.append(b'{"error":%s}' % line[6:])
    text = b"".join(data).strip()
    try:
        event = decode(text)
    except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
        return head, text
    return head, event if isinstance(event, dict) else text


def _write(head: bytes, event: Json) -> bytes:
    return b"%sdata: %s\n\n" % (head, event if isinstance(event, bytes) else encode(event))
