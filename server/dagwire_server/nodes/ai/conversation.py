"""One attempt of an `ai` node: ask, count what it cost, judge the reply, and have it repaired."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from itertools import count, islice

from msgspec.structs import replace

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base.limits import ID_CHARS, Limits
from dagwire_server.base.values import Json, quote
from dagwire_server.graph.json_schema import InvalidSchemaError, Schema
from dagwire_server.nodes.ai import window
from dagwire_server.nodes.ai.exchange import (
    CHARS_PER_TOKEN,
    Answer,
    Failure,
    Finish,
    Progress,
    Question,
    Tokens,
)
from dagwire_server.nodes.ai.limits import WINDOW_REFUSALS
from dagwire_server.nodes.ai.parts import as_parts, refuse_lost_files
from dagwire_server.nodes.ai.schemas import DEFAULT_REPAIRS
from dagwire_server.nodes.builtin import ObjectionError, as_text, check_size, with_json
from dagwire_server.nodes.services_file import Price

type Asker = Callable[[Question, Callable[[Progress], None]], Awaitable[Answer]]

_MISMATCHES_TOLD = 10
_SETTINGS = ("max_tokens", "temperature", "stop", "effort", "tool_choice", "prompt_cache")
_FENCE = re.compile(r"^```(?:json)?[ \t]*$", re.MULTILINE)


def compile_schema(schema: Json) -> Schema:
    try:
        return Schema(schema, from_plan=True)
    except InvalidSchemaError as error:
        raise ObjectionError("schema", f"invalid schema: {error}", "give a JSON Schema") from None


def question_of(params: Json) -> Question:
    written = [*params.get("messages", ())]
    for message in written:
        if message["role"] == "user":
            refuse_lost_files("messages", message.get("content"))
    if "prompt" in params:
        refuse_lost_files("prompt", params["prompt"])
        written.append({"role": "user", "content": params["prompt"]})
    messages = [{**each, "content": as_parts(each.get("content"))} for each in written]
    system = [as_text(params.get("system") or "")]
    system += [part for each in messages if each["role"] == "system" for part in each["content"]]
    if "schema" in params:
        system.append(
            "Give your final answer as JSON alone, with no other text. "
            f"It must fit this JSON Schema:\n{as_text(params['schema'])}"
        )
    for message in messages:
        if message["role"] in ("system", "assistant") and not all(
            isinstance(part, str) for part in message["content"]
        ):
            problem = f"a message with the role {message['role']} cannot hold a file"
            raise ObjectionError("messages", problem, "put it in one of the user's")
    return Question(
        system="\n\n".join(filter(None, system)),
        messages=[each for each in messages if each["role"] != "system"],
        tools=params.get("tools", []),
        schema=params.get("schema"),
        settings={name: params[name] for name in _SETTINGS if name in params},
    )


def error_of(failure: Failure) -> NodeError:
    return NodeError(
        failure.message,
        reason=failure.reason,
        retryable=failure.retryable,
        retry_after=failure.retry_after,
    )


class Conversation:
    def __init__(
        self, ctx: NodeContext, ask: Asker, price: Price | None, room: int | None, limits: Limits
    ) -> None:
        self.room = room
        """How many tokens a question may have. It shrinks when the provider refuses one."""
        self._ctx = ctx
        self._ask = ask
        self._price = price
        self._limits = limits
        self._usage: Json = {"input_tokens": 0, "output_tokens": 0, "cost": 0}
        self._output: dict[str, Json] = {"text": "", "tool_calls": [], "usage": self._usage}

    async def hold(self, question: Question) -> dict[str, Json]:
        """Give the node's output. A failure carries as much of it as there is."""
        try:
            await self._get_answer(question)
        except NodeError as error:
            error.output = self._output
            raise
        except asyncio.CancelledError:
            if not self._ctx.cancelled:
                raise
            raise NodeError("stopped", output=self._output) from None
        return self._output

    async def _get_answer(self, question: Question) -> None:
        schema = None if question.schema is None else compile_schema(question.schema)
        for repairs in count():
            answer = await self._exchange_within_window(question, "repair" if repairs else "text")
            text = self._output["text"]
            if answer.stop_reason:
                self._ctx.metadata["stop_reason"] = answer.stop_reason[:ID_CHARS]
            _check(answer, text)
            kept = {"reply": answer.reply} if answer.reply else {}
            if schema is None or answer.tool_calls:
                self._output |= {"tool_calls": answer.tool_calls, **kept}
                return
            parsed = _parse(text)
            if not (faults := _faults(parsed, schema)):
                self._output |= parsed | kept
                return
            if repairs >= self._ctx.params.get("repairs", DEFAULT_REPAIRS):
                message = f"the reply does not fit the schema: {faults}"
                raise NodeError(message, reason="INVALID_OUTPUT")
            self._ctx.progress(message=f"asking for a repair: {faults}")
            request = f"That does not fit the schema: {faults}\nSend only the corrected JSON."
            repair = (
                {"role": "assistant", "content": [text], **kept},
                {"role": "user", "content": [request]},
            )
            question = replace(question, messages=[*question.messages, *repair])

    async def _exchange_within_window(self, question: Question, channel: str) -> Answer:
        if not self._ctx.params.get("shorten"):
            return await self._exchange(question, channel)
        fitted = window.fit(question, self.room)
        for refusals in range(WINDOW_REFUSALS):
            if news := fitted.describe():
                self._ctx.metadata.update(shortened=fitted.shortened, left_out=fitted.left_out)
                self._ctx.progress(message=news)
            answer = await self._exchange(replace(question, messages=fitted.messages), channel)
            if not (answer.failure and answer.failure.too_long):
                return answer
            refusal, refused = answer.failure.message, fitted.tokens
            self.room = window.room_after(refusal, refused, refusals)
            if (fitted := window.fit(question, self.room)).tokens >= refused:
                break
        message = f"the conversation does not fit the model's window, even shortened: {refusal}"
        raise NodeError(message, reason="TRUNCATED", retryable=False)

    async def _exchange(self, question: Question, channel: str) -> Answer:
        pieces: list[str] = []
        size, tokens, answer, is_accepted = 0, Tokens(), None, False

        def on_progress(progress: Progress) -> None:
            nonlocal size, tokens, is_accepted
            size, tokens = size + len(progress.text) + progress.other_chars, progress.tokens
            is_accepted = True
            check_size("the size of the reply so far", size, self._limits)
            if progress.text:
                pieces.append(progress.text)
                self._ctx.stream(progress.text, channel)

        try:
            return (answer := await self._ask(question, on_progress))
        finally:
            # Some providers find a question too long only in their stream, and charge nothing.
            if is_accepted and not (answer and answer.failure and answer.failure.too_long):
                self._output["text"] = "".join(pieces)
                if answer and answer.tokens:
                    self._charge(answer.tokens, answer.listed_cost)
                else:
                    # The count comes last, and a budget must hold for calls that end before it.
                    tokens.input = tokens.input or window.estimate(question)
                    tokens.output = max(tokens.output, size // CHARS_PER_TOKEN)
                    self._ctx.metadata["usage_estimated"] = True
                    self._charge(tokens, None)

    def _charge(self, tokens: Tokens, cost: float | None) -> None:
        spent = tokens.input, tokens.output, tokens.cost(self._price) if cost is None else cost
        self._ctx.spend(*spent)
        metadata = self._ctx.metadata
        for name, tokens_in_cache in (
            ("cached_tokens", tokens.cached),
            ("cache_write_tokens", tokens.cache_written),
        ):
            if tokens_in_cache:
                metadata[name] = metadata.get(name, 0) + tokens_in_cache
        for name, amount in zip(self._usage, spent, strict=True):
            self._usage[name] += amount


def _check(answer: Answer, text: str) -> None:
    if answer.failure:
        raise error_of(answer.failure)
    reason = quote(answer.stop_reason)
    if answer.finish is Finish.LENGTH:
        message = f"the reply was cut off ({reason}): raise max_tokens, or ask for less"
        raise NodeError(message, reason="TRUNCATED", retryable=False)
    if answer.finish is Finish.REFUSED:
        raise NodeError(f"the model refused ({reason})", reason="REFUSED", retryable=False)
    if answer.finish is None:
        how = f"stopped with {reason}" if answer.stop_reason else "ended"
        raise NodeError(f"the reply {how} before it was complete")
    if not (text.strip() or answer.tool_calls):
        raise NodeError("the model's answer is empty: it has no text and no tool call")


def _parse(text: str) -> dict[str, Json]:
    """`json`, if the text is JSON or has it in its one code block, as models like to write."""
    if (parsed := with_json({}, text)) or len(parts := _FENCE.split(text)) != 3:
        return parsed
    return with_json({}, parts[1])


def _faults(parsed: dict[str, Json], schema: Schema) -> str:
    if not parsed:
        return "it is not valid JSON"
    return "; ".join(
        mismatch.describe("$")
        for mismatch in islice(schema.mismatches(parsed["json"]), _MISMATCHES_TOLD)
    )
