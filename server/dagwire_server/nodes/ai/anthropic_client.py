"""Anthropic's Messages API."""

from collections.abc import Iterable, Iterator
from typing import Any

import anthropic
from anthropic.types import MessageDeltaUsage, RawMessageStreamEvent, Usage

from dagwire_server.base.values import Json
from dagwire_server.nodes.ai.client import ModelClient, given
from dagwire_server.nodes.ai.exchange import (
    Ending,
    Question,
    Reply,
    Tokens,
    ToolCall,
    arguments_object,
    parameters_of,
)
from dagwire_server.nodes.services_file import Provider

DEFAULT_MAX_TOKENS = 8192
"""The API insists on a limit."""

_ENDINGS = {
    **dict.fromkeys(["end_turn", "stop_sequence", "tool_use"], Ending.DONE),
    **dict.fromkeys(["max_tokens", "model_context_window_exceeded"], Ending.LENGTH),
    "refusal": Ending.REFUSED,
}
_TOOL_CHOICES = {"auto": {"type": "auto"}, "none": {"type": "none"}, "required": {"type": "any"}}


class AnthropicClient(ModelClient):
    def __init__(self, name: str, provider: Provider) -> None:
        super().__init__(name, provider, anthropic, anthropic.AsyncAnthropic)
        self._create = self._client.messages.create

    def _enforces(self, schema: Json) -> bool:
        """The SDK can fit others to the API, but by closing objects that the plan left open."""
        try:
            return bool(anthropic.transform_schema(schema) == schema)
        except ValueError, TypeError, AssertionError:
            return False

    async def _send(self, question: Question) -> Any:
        setting = question.settings.get
        output_format = question.schema and {"type": "json_schema", "schema": question.schema}
        return await self._create(
            model=question.model,
            messages=_turns(question.messages),
            max_tokens=setting("max_tokens", DEFAULT_MAX_TOKENS),
            stream=True,
            **given(
                system=question.system,
                tools=[_tool(tool) for tool in question.tools],
                tool_choice=question.tools and _TOOL_CHOICES.get(setting("tool_choice", "")),
                stop_sequences=setting("stop"),
                output_config=given(format=output_format, effort=setting("effort")),
                extra_body=given(temperature=setting("temperature")),  # The SDK has dropped it.
            ),
        )

    async def _read(
        self, stream: anthropic.AsyncStream[RawMessageStreamEvent], reply: Reply
    ) -> None:
        calls: dict[int, ToolCall] = {}
        async for event in stream:
            if event.type == "message_start":
                _count(event.message.usage, reply.tokens)
            elif event.type == "content_block_start":
                if (block := event.content_block).type == "text":
                    reply.add_text(block.text)
                elif block.type == "tool_use":
                    calls[event.index] = reply.add_call(block.id, block.name)
                    reply.add_arguments(calls[event.index], block.input)
            elif event.type == "content_block_delta":
                if event.delta.type == "text_delta":
                    reply.add_text(event.delta.text)
                elif event.delta.type == "input_json_delta" and event.index in calls:
                    reply.add_arguments(calls[event.index], event.delta.partial_json)
            elif event.type == "message_delta":
                _count(event.usage, reply.tokens)
                reply.tokens.final = bool(event.usage)
                if reason := event.delta.stop_reason:
                    reply.stop_reason, reply.ending = reason, _ENDINGS.get(reason)


def _count(usage: Usage | MessageDeltaUsage | None, tokens: Tokens) -> None:
    """Counts are cumulative and may be left out, and `input_tokens` excludes the cache's."""
    if usage:
        uncached = usage.input_tokens or tokens.input - tokens.cached - tokens.cache_written
        tokens.cached = usage.cache_read_input_tokens or tokens.cached
        tokens.cache_written = usage.cache_creation_input_tokens or tokens.cache_written
        tokens.input = uncached + tokens.cached + tokens.cache_written
        tokens.output = usage.output_tokens or tokens.output


def _turns(messages: Iterable[Json]) -> list[Json]:
    """All the results of one turn's calls must come in a single message of the user's."""
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        for block in _blocks(message):
            if not turns or turns[-1]["role"] != role:
                turns.append({"role": role, "content": []})
            turns[-1]["content"].append(block)
    return turns


def _blocks(message: Json) -> Iterator[Json]:
    """The API refuses blank text, and an error without any."""
    if message["role"] == "tool":
        yield given(
            type="tool_result",
            tool_use_id=message["tool_call_id"],
            content=message["content"] or ("failed" if message.get("is_error") else ""),
            is_error=message.get("is_error"),
        )
    elif message["content"].strip():
        yield {"type": "text", "text": message["content"]}
    for call in message.get("tool_calls", ()):
        arguments = arguments_object(call)
        yield {"type": "tool_use", "id": call["id"], "name": call["name"], "input": arguments}


def _tool(tool: Json) -> Json:
    return given(
        name=tool["name"], description=tool.get("description"), input_schema=parameters_of(tool)
    )
