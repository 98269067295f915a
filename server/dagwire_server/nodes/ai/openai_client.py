"""Chat Completions, as OpenAI and the many servers that imitate it speak them."""

from typing import Any
from urllib.parse import urlsplit

import openai
from openai.types import CompletionUsage
from openai.types.chat import ChatCompletionChunk
from openai.types.chat.chat_completion_chunk import ChoiceDeltaToolCall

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
from dagwire_server.nodes.builtin import as_text
from dagwire_server.nodes.services_file import Provider

_ENDINGS = {
    # Imitations have words of their own for a natural end.
    **dict.fromkeys(["stop", "tool_calls", "eos", "eos_token", "end_turn"], Ending.DONE),
    "length": Ending.LENGTH,
    "content_filter": Ending.REFUSED,
}


class OpenAiClient(ModelClient):
    def __init__(self, name: str, provider: Provider) -> None:
        super().__init__(name, provider, openai, openai.AsyncOpenAI)
        self._create = self._client.chat.completions.create
        # OpenAI's reasoning models refuse the old name, and some imitations ignore the new one.
        official = str(urlsplit(provider.base_url).hostname).endswith((".openai.com", ".azure.com"))
        usual = "max_completion_tokens" if official else "max_tokens"
        self._max_tokens_field = provider.max_tokens_field or usual

    def _enforces(self, schema: Json) -> bool:
        return bool(schema.get("type") == "object")

    async def _send(self, question: Question) -> Any:
        setting = question.settings.get
        system = [{"role": "system", "content": question.system}] if question.system else []
        # Not `strict`, which takes only closed objects whose properties are all required.
        json_schema = {"name": "reply", "schema": question.schema}
        return await self._create(
            model=question.model,
            messages=[*system, *map(_message, question.messages)],
            stream=True,
            stream_options={"include_usage": True},
            **given(
                tools=[_tool(tool) for tool in question.tools],
                tool_choice=question.tools and setting("tool_choice"),
                response_format=question.schema
                and {"type": "json_schema", "json_schema": json_schema},
                temperature=setting("temperature"),
                stop=setting("stop"),
                reasoning_effort=setting("effort"),
                **{self._max_tokens_field: setting("max_tokens")},
            ),
        )

    async def _read(self, stream: openai.AsyncStream[ChatCompletionChunk], reply: Reply) -> None:
        calls: dict[int, ToolCall] = {}
        refused = False
        async for chunk in stream:
            # The SDK validates nothing, and imitations leave out what its types promise.
            for choice in chunk.choices or ():
                if delta := choice.delta:
                    reply.add_text(delta.content)
                    reply.add_text(delta.refusal)
                    refused |= bool(delta.refusal)
                    for part in delta.tool_calls or ():
                        _add_to_call(part, calls, reply)
                if reason := choice.finish_reason:
                    reply.stop_reason = "refusal" if refused else reason
                    reply.ending = Ending.REFUSED if refused else _ENDINGS.get(reason)
            if chunk.usage:
                reply.tokens = _tokens(chunk.usage)


def _add_to_call(part: ChoiceDeltaToolCall, calls: dict[int, ToolCall], reply: Reply) -> None:
    name = part.function.name if part.function else None
    call = calls.get(part.index)
    # Some servers give every call the same index, or none.
    if call is None or (name and call.name and part.id != call.id):
        call = calls[part.index] = reply.add_call(part.id, name)
    call.name = call.name or name or ""
    reply.add_arguments(call, part.function and part.function.arguments)


def _tokens(usage: CompletionUsage) -> Tokens:
    tokens = Tokens(usage.prompt_tokens or 0, usage.completion_tokens or 0, final=True)
    if details := usage.prompt_tokens_details:
        tokens.cached = details.cached_tokens or 0
        tokens.cache_written = details.cache_write_tokens or 0
    return tokens


def _message(message: Json) -> Json:
    role, content = message["role"], message["content"]
    if role == "tool":
        content = f"Error: {content}" if message.get("is_error") else content
        return {"role": role, "tool_call_id": message["tool_call_id"], "content": content}
    if calls := message.get("tool_calls"):
        return {"role": role, "content": content or None, "tool_calls": [*map(_call, calls)]}
    return {"role": role, "content": content}


def _call(call: Json) -> Json:
    function = {"name": call["name"], "arguments": as_text(arguments_object(call))}
    return {"id": call["id"], "type": "function", "function": function}


def _tool(tool: Json) -> Json:
    function = given(
        name=tool["name"], description=tool.get("description"), parameters=parameters_of(tool)
    )
    return {"type": "function", "function": function}
