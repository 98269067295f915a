"""The `ai` type: its review, and its handler, which has a model process make the calls."""

import asyncio
import hashlib
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cache
from typing import cast

from dagwire.authoring import NodeContext
from dagwire.execution.context import LocalContext
from dagwire_server.base.limits import ID_CHARS, TOOL_CALLS_PER_TURN, Limits
from dagwire_server.base.masking import NO_SECRETS, Secrets
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.base.values import Json, encode, quote
from dagwire_server.graph.catalogue import UNKNOWN
from dagwire_server.graph.params import params_problems
from dagwire_server.nodes.ai import archive, window
from dagwire_server.nodes.ai.conversation import Conversation, compile_schema, error_of, question_of
from dagwire_server.nodes.ai.exchange import (
    CHARS_PER_TOKEN,
    Answer,
    Progress,
    Question,
    Target,
    Tokens,
)
from dagwire_server.nodes.ai.files import with_files, with_texts
from dagwire_server.nodes.ai.limits import REMEMBERED_WINDOWS
from dagwire_server.nodes.ai.masking import mask_params
from dagwire_server.nodes.ai.parts import message_of
from dagwire_server.nodes.ai.pool import ModelPool, shared_pool
from dagwire_server.nodes.ai.prices import listed_price, load_prices, written_price
from dagwire_server.nodes.ai.schemas import AI
from dagwire_server.nodes.builtin import (
    Builtin,
    NotAllowedError,
    ObjectionError,
    check_size_with_json,
    known,
    review_by,
)
from dagwire_server.nodes.extras import missing_extra
from dagwire_server.nodes.services import Services


def ai_type(
    services: Services, limits: Limits, memory: MemoryBudget, resources: AsyncExitStack
) -> Builtin:
    ai = _Ai(services, limits, memory, cache(lambda: shared_pool(memory, resources)))
    info = replace(
        AI,
        description=AI.description + _offer(services),
        review=review_by(ai.check),
        estimate_usage=ai.estimate_usage,
        load_prices=load_prices,
        mask_params=mask_params,
        cache_variant=lambda params: "/".join(services.model(params.get("model"))),
        disabled_reason=missing_extra("ai", "pydantic_ai", "openai", "anthropic"),
    )
    return Builtin(info, ai.run)


class _Ai:
    def __init__(
        self,
        services: Services,
        limits: Limits,
        memory: MemoryBudget,
        pool: Callable[[], ModelPool],
    ) -> None:
        self._services = services
        self._limits = limits
        self._memory = memory
        self._pool = pool
        self._rooms: dict[bytes, int] = {}
        """What refusals have shown, by conversation: estimates err differently for each."""

    def check(self, params: Json) -> None:
        if "prompt" not in params and not params.get("messages"):
            raise ObjectionError("prompt", "there is nothing to ask", "give prompt or messages")
        if params.get("prompt", UNKNOWN) in (None, ""):
            raise ObjectionError("prompt", "the prompt is empty", "say what to ask")
        if (schema := known(params, "schema")) is not None:
            compile_schema(schema)
        names: set[str] = set()
        for tool in known(params, "tools") or ():
            if tool["name"] in names:
                message = f"two tools are called {quote(tool['name'])}"
                raise ObjectionError("tools", message, "give each its own name")
            names.add(tool["name"])
        if params.get("model") is not UNKNOWN:
            self._target(params)

    def estimate_usage(self, params: Json, streamed_chars: int) -> tuple[int, int, float]:
        given = params.get("messages", ())
        archived = sum(item["size"] for item in given if archive.is_archive(item))
        inline = [item for item in given if not archive.is_archive(item)]
        try:
            target, question = self._target(params), question_of(params | {"messages": inline})
        except ObjectionError:  # No call was made.
            return 0, 0, 0
        asked = window.estimate(question) + archived // CHARS_PER_TOKEN
        tokens = Tokens(asked, streamed_chars // CHARS_PER_TOKEN)
        price = written_price(target) or listed_price(target)
        return tokens.input, tokens.output, tokens.cost(price)

    async def run(self, ctx: NodeContext) -> Json:
        target = self._target(ctx.params)
        ctx.metadata["model"] = f"{target.name}/{target.model}"
        ctx.metadata["kind"] = target.provider.kind
        question = await with_texts(question_of(await self._unpacked(ctx)), ctx)
        earlier, archives = ctx.params.get("messages", []), ctx.params.get("archive")
        goes_on = not archives and ctx.params.keys() >= {"messages", "prompt"}
        # This comes before the call, whose reply a failure here would waste.
        if archives or (goes_on and archive.is_due(earlier)):
            earlier = await archive.pack(earlier, ctx, self._limits)
        with self._pool().lease(target) as process:
            described = await asyncio.shield(process.describe(target))
            if described.failure:
                raise error_of(described.failure)
            price = written_price(target) or described.price
            if price is None and ctx.has_cost_budget:
                message = f"{ctx.metadata['model']} has no price, so the run's cost budget"
                hint = "give it one in the services file, or budget tokens"
                raise NotAllowedError("model", f"{message} could not hold", hint)

            async def ask(asked: Question, on_progress: Callable[[Progress], None]) -> Answer:
                async with with_files(asked, ctx, self._memory) as whole:
                    return await process.ask(target, whole, on_progress)

            windows = target.provider.windows
            size = windows.get(target.model) or windows.get("*") or described.window
            key = _conversation_key(target, question)
            room = self._rooms.get(key) or (
                size and window.room_in(size, ctx.params.get("max_tokens"))
            )
            conversation = Conversation(ctx, ask, price, room, self._limits)
            output = await conversation.hold(question)
        if archives:
            output["archived"] = earlier
        elif goes_on:
            asked = {"role": "user", "content": ctx.params["prompt"]}
            output["messages"] = [*earlier, asked, message_of(output)]
        if ctx.traceparent and (calls := output["tool_calls"][:TOOL_CALLS_PER_TURN]):
            # The tracer cannot read an output, which may be in the store alone.
            ctx.metadata["tool_call_ids"] = [call["id"][:ID_CHARS] for call in calls]
        if conversation.room and conversation.room != room:
            self._rooms[key] = conversation.room
            if len(self._rooms) > REMEMBERED_WINDOWS:
                del self._rooms[next(iter(self._rooms))]
        check_size_with_json(output, "the reply", self._limits)
        return output

    async def _unpacked(self, ctx: NodeContext) -> Json:
        given = ctx.params.get("messages", [])
        if (messages := await archive.unpack(given, ctx, self._limits)) is given:
            return ctx.params
        for problem in params_problems(AI, {"messages": messages}):
            raise ObjectionError("messages", f"in a file: {problem.message}", problem.hint)
        # The run that wrote a file may have known fewer secrets than this one.
        secrets = cast(Secrets | None, cast(LocalContext, ctx).secrets) or NO_SECRETS
        return ctx.params | mask_params({"messages": messages}, secrets)

    def _target(self, params: Json) -> Target:
        name, model = self._services.model(params.get("model"))
        return Target(name, self._services.providers[name], model)


def _conversation_key(target: Target, question: Question) -> bytes:
    limit = question.settings.get("max_tokens")
    opening = [target.name, target.model, limit, question.system, question.messages[:1]]
    return hashlib.blake2b(encode(opening), digest_size=16).digest()


def _offer(services: Services) -> str:
    """Whoever writes a plan cannot read the services file."""
    providers = f" Providers: {', '.join(services.providers)}." if services.providers else ""
    return providers + (f" Default: {services.default_model}." if services.default_model else "")
