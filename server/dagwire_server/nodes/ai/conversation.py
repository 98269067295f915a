"""One attempt of an `ai` node: ask, count what it cost, judge the reply, and have it repaired."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import count, islice

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json, quote
from dagwire_server.graph.json_schema import InvalidSchemaError, Schema
from dagwire_server.nodes.ai.exchange import Ending, Question, Reply
from dagwire_server.nodes.builtin import ObjectionError, as_text, with_json
from dagwire_server.nodes.services_file import Price

type Ask = Callable[[Question, Reply], Awaitable[None]]

DEFAULT_REPAIRS = 2
_MISMATCHES_TOLD = 10
_SETTINGS = ("max_tokens", "temperature", "stop", "effort", "tool_choice")
_FENCE = re.compile(r"^```(?:json)?[ \t]*$", re.MULTILINE)


def compile_schema(schema: Json) -> Schema:
    try:
        return Schema(schema, from_plan=True)
    except InvalidSchemaError as error:
        raise ObjectionError("schema", f"invalid schema: {error}", "give a JSON Schema") from None


class Conversation:
    def __init__(self, ctx: NodeContext, ask: Ask, price: Price | None, limits: Limits) -> None:
        self._ctx = ctx
        self._ask = ask
        self._price = price
        self._limits = limits
        self._usage: Json = {"input_tokens": 0, "output_tokens": 0, "cost": 0}
        self._output: dict[str, Json] = {"text": "", "tool_calls": [], "usage": self._usage}

    async def hold(self, model: str) -> dict[str, Json]:
        """Give the node's output. A failure carries as much of it as there is."""
        try:
            await self._get_answer(_question(model, self._ctx.params))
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
            reply = await self._exchange(question, "repair" if repairs else "text")
            _check_ending(reply)
            self._output["tool_calls"] = reply.tool_calls(question)
            if schema is None or reply.calls:
                return
            parsed = _parse(reply.text)
            if not (faults := _faults(parsed, schema)):
                self._output |= parsed
                return
            if repairs >= self._ctx.params.get("repairs", DEFAULT_REPAIRS):
                message = f"the reply does not fit the schema: {faults}"
                raise NodeError(message, reason="INVALID_OUTPUT")
            self._ctx.progress(message=f"asking for a repair: {faults}")
            request = f"That does not fit the schema: {faults}\nSend only the corrected JSON."
            repair = (
                {"role": "assistant", "content": reply.text},
                {"role": "user", "content": request},
            )
            question = replace(question, messages=[*question.messages, *repair])

    async def _exchange(self, question: Question, channel: str) -> Reply:
        reply = Reply(lambda text: self._ctx.stream(text, channel), self._limits)
        try:
            await self._ask(question, reply)
        finally:
            if reply.begun:
                self._output["text"] = reply.text
                self._charge(question, reply)
        return reply

    def _charge(self, question: Question, reply: Reply) -> None:
        if not reply.tokens.final:
            reply.estimate_tokens(question)
            self._ctx.metadata["usage_estimated"] = True
        spent = reply.tokens.input, reply.tokens.output, reply.tokens.cost(self._price)
        self._ctx.spend(*spent)
        for name, amount in zip(self._usage, spent, strict=True):
            self._usage[name] += amount


def _question(model: str, params: Json) -> Question:
    written = params.get("messages") or [{"role": "user", "content": params["prompt"]}]
    messages = [{**each, "content": _text(each.get("content"))} for each in written]
    system = [_text(params.get("system"))]
    system += [each["content"] for each in messages if each["role"] == "system"]
    if "schema" in params:
        system.append(
            "Give your final answer as JSON alone, with no other text. "
            f"It must fit this JSON Schema:\n{as_text(params['schema'])}"
        )
    return Question(
        model=model,
        system="\n\n".join(filter(None, system)),
        messages=[each for each in messages if each["role"] != "system"],
        tools=params.get("tools", []),
        schema=params.get("schema"),
        settings={name: params[name] for name in _SETTINGS if name in params},
    )


def _text(value: Json) -> str:
    return "" if value is None else as_text(value)


def _check_ending(reply: Reply) -> None:
    reason = quote(reply.stop_reason)
    if reply.ending is Ending.LENGTH:
        message = f"the reply was cut off ({reason}): raise max_tokens, or ask for less"
        raise NodeError(message, reason="TRUNCATED", retryable=False)
    if reply.ending is Ending.REFUSED:
        raise NodeError(f"the model refused ({reason})", reason="REFUSED", retryable=False)
    if reply.ending is None:
        how = f"stopped with {reason}" if reply.stop_reason else "ended"
        raise NodeError(f"the reply {how} before it was complete")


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
