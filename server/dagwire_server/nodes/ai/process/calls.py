"""Makes one call to a model, and reports it as it goes."""

import asyncio
import re
from collections.abc import Callable

from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    ModelResponse,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
    ToolCallPart,
    ToolCallPartDelta,
)
from pydantic_ai.models import StreamedResponse
from pydantic_ai.usage import RequestUsage

from dagwire_server.base.values import quote
from dagwire_server.nodes.ai.exchange import (
    Answer,
    Ask,
    Describe,
    Description,
    Failure,
    Finish,
    Progress,
    Tokens,
)
from dagwire_server.nodes.ai.prices import listed_cost, listed_price, written_price
from dagwire_server.nodes.ai.process.failures import failure_of, is_rejection
from dagwire_server.nodes.ai.process.history import history_of
from dagwire_server.nodes.ai.process.models import Endpoint, endpoint_for
from dagwire_server.nodes.ai.process.replies import reply_of, tool_calls_of
from dagwire_server.nodes.ai.process.requests import can_enforce, parameters_of, settings_of
from dagwire_server.nodes.ai.process.transport import on_accepted

_FINISHES = {
    Finish.REFUSED: re.compile(
        "content.?filter|safety|sensitive|prohibited|blocklist|recitation|spii|refus|guardrail"
    ),
    Finish.LENGTH: re.compile("length|max_(output_)?tokens|context_window"),
    Finish.DONE: re.compile("^(stop|stop_sequence|eos|eos_token|end_turn|tool_calls?|tool_use)$"),
}
"""The library knows each provider's own words, and imitations have others."""
_ABOUT_FILES = re.compile(
    "image|vision|multi.?modal|file|document|pdf|media|content", re.IGNORECASE
)


def describe(request: Describe) -> Description:
    target = request.target
    try:
        window = endpoint_for(target).model.context_window
        return Description(request.call, written_price(target) or listed_price(target), window)
    except Exception as error:  # The SDKs have no one class for a bad setting.
        message = f"the provider {quote(target.name)} cannot be set up: {error}"
        return Description(request.call, failure=Failure(message, retryable=False))


class ModelCall:
    def __init__(self, request: Ask, send: Callable[[Progress], None]) -> None:
        self._request = request
        self._send = send
        self._stream: StreamedResponse | None = None
        self._texts: list[str] = []
        self._other_chars = 0
        self._is_due = False

    async def make(self) -> Answer:
        on_accepted.set(self._report_soon)
        try:
            answer = await self._ask(endpoint_for(self._request.target, self._request.question))
        except Exception as error:
            answer = Answer(self._request.call, failure=self._failure(error))
        self._report()
        return answer

    async def _ask(self, endpoint: Endpoint) -> Answer:
        """Only the provider knows what a model supports, so a refused request is made plainer."""
        question = self._request.question
        enforce = can_enforce(question, endpoint.api)
        results = (each["content"] for each in question.messages if each["role"] == "tool")
        tool_files = any(not isinstance(part, str) for parts in results for part in parts)
        while True:
            try:
                return self._answer(await self._read(endpoint, enforce, tool_files))
            except Exception as error:
                failure = self._failure(error)
                if self._stream or failure.too_long or failure.reason == "REFUSED":
                    raise
                if (
                    tool_files
                    and _ABOUT_FILES.search(failure.message)
                    and _is_final(error, failure)
                ):
                    tool_files = False
                elif enforce and is_rejection(error):
                    enforce = False
                else:
                    raise

    async def _read(self, endpoint: Endpoint, enforce: bool, tool_files: bool) -> ModelResponse:
        target, question = self._request.target, self._request.question
        history = history_of(question, target.name, endpoint.api, tool_files=tool_files)
        parameters = parameters_of(question, endpoint.api, enforce=enforce)
        async with model_request_stream(
            endpoint.model,
            # Only the library's own agent does this, which fits ids and files to the model.
            endpoint.model.prepare_messages(history, parameters),
            model_settings=settings_of(question, target, endpoint),
            model_request_parameters=parameters,
            instrument=False,
        ) as stream:
            self._stream = stream
            self._report_soon()
            async for event in stream:
                self._note(event)
            return stream.get()

    def _note(self, event: ModelResponseStreamEvent) -> None:
        match event:
            case (
                PartStartEvent(part=TextPart(content=text))
                | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
            ):
                self._texts.append(text)
            case (
                PartStartEvent(part=ThinkingPart(content=other) | ToolCallPart(args=other))
                | PartDeltaEvent(
                    delta=ThinkingPartDelta(content_delta=other)
                    | ToolCallPartDelta(args_delta=other)
                )
            ):
                self._other_chars += len(str(other or ""))
            case _:
                return
        self._report_soon()

    def _report_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._report)

    def _report(self) -> None:
        if self._is_due:
            tokens = _tokens(self._stream.usage) if self._stream else Tokens()
            text, rest = _whole_characters("".join(self._texts))
            self._send(Progress(self._request.call, text, self._other_chars, tokens))
            self._texts, self._other_chars, self._is_due = [rest], 0, False

    def _answer(self, response: ModelResponse) -> Answer:
        target, details = self._request.target, response.provider_details or {}
        reason = str(details.get("finish_reason") or details.get("block_reason") or "")
        if isinstance(refusal := details.get("refusal"), str):
            self._texts.append(refusal)
            self._report_soon()
        answer = Answer(
            self._request.call,
            _finish(response.finish_reason, reason),
            reason or ("refusal" if response.finish_reason == "content_filter" else ""),
            tool_calls_of(response, self._request.question),
            reply_of(response, target.name),
        )
        if (answer.finish or reason) and response.usage.total_tokens:
            answer.tokens = _tokens(response.usage)
            if not written_price(target):
                answer.listed_cost = listed_cost(target, answer.tokens)
        return answer

    def _failure(self, error: Exception) -> Failure:
        return failure_of(error, self._request.target.name, begun=self._stream is not None)


def _is_final(error: Exception, failure: Failure) -> bool:
    """llama.cpp answers 500 to an image that its model cannot see."""
    return is_rejection(error) or "support" in failure.message


def _whole_characters(text: str) -> tuple[str, str]:
    """And what must wait: a server in JavaScript may cut an emoji between its two halves."""
    cut = len(text) - ("\ud800" <= text[-1:] < "\udc00")
    return text[:cut].encode("utf-16", "surrogatepass").decode("utf-16", "replace"), text[cut:]


def _finish(known: str | None, reason: str) -> Finish | None:
    if known == "content_filter":
        return Finish.REFUSED
    for finish, words in _FINISHES.items():
        if words.search(reason.lower()):
            return finish
    # The library takes a stream that merely ends for one that is complete.
    return Finish.DONE if reason and known in ("stop", "tool_call") else None


def _tokens(usage: RequestUsage) -> Tokens:
    return Tokens(
        usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens
    )
