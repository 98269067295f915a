"""The `ai` type: its schemas, its review, and a client for each provider that is used."""

from contextlib import AsyncExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from dagwire.authoring import NodeContext
from dagwire_server.base.limits import Limits
from dagwire_server.base.masking import Secrets
from dagwire_server.base.values import Json, encode
from dagwire_server.graph.catalogue import UNKNOWN, TypeInfo
from dagwire_server.nodes.ai.conversation import DEFAULT_REPAIRS, Conversation, compile_schema
from dagwire_server.nodes.ai.exchange import CHARS_PER_TOKEN, Tokens
from dagwire_server.nodes.builtin import (
    Builtin,
    NotAllowedError,
    ObjectionError,
    check_size_with_json,
    described,
    known,
    object_schema,
    review_by,
)
from dagwire_server.nodes.extras import missing_extra, on_first_use
from dagwire_server.nodes.services import Services
from dagwire_server.nodes.services_file import Price, Provider

if TYPE_CHECKING:
    from dagwire_server.nodes.ai.client import ModelClient

_LISTS = ("messages", "tools", "tool_calls")
_DEFINITIONS = ("schema", "description", "parameters")
"""The author's own text. A mask on an ordinary word in it would change what a model may answer."""
_SENT = (*_LISTS, *_DEFINITIONS, "prompt", "system", "content", "arguments")
"""The members, at any depth of the params, that a model reads."""

TOOL = object_schema(
    ["name"],
    name=described("string", "What the model calls it."),
    description=described("string", "What it does."),
    parameters=described("object", "The JSON Schema of its arguments."),
)
_TOOL_CALL = object_schema(
    ["id", "name", "arguments"],
    id=described("string", "Unique in the conversation."),
    name=described("string", "The tool."),
    arguments=described(None, "An object, or the model's text if that is none."),
)
_MESSAGE = {
    **object_schema(
        ["role"],
        role=described("string", "Who speaks.", enum=["system", "user", "assistant", "tool"]),
        content=described(None, "Text, or any other value as JSON."),
        tool_calls=described("array", "Of an assistant: the calls it made.", items=_TOOL_CALL),
        tool_call_id=described("string", "Of a tool: the call that this answers."),
        is_error=described("boolean", "Of a tool: whether the call failed."),
    ),
    "if": {"properties": {"role": {"const": "tool"}}},
    "then": {"required": ["tool_call_id"]},
}

_AI = TypeInfo(
    name="ai",
    description="Ask a language model, for text, for JSON that fits a schema, or for tool calls.",
    params_schema=object_schema(
        model=described("string", "PROVIDER/NAME. The default is the operator's."),
        prompt=described(None, "What to ask: text, or any other value as JSON."),
        messages=described(
            "array", "A conversation, instead of prompt.", items=_MESSAGE, minItems=1
        ),
        system=described("string", "Instructions that come before the conversation."),
        schema=described("object", "A JSON Schema. The reply must fit it, and is given as json."),
        repairs=described(
            "integer",
            f"How often a reply that does not fit may be corrected. Default {DEFAULT_REPAIRS}.",
            minimum=0,
            maximum=5,
        ),
        tools=described("array", "What the model may ask to call. Nothing is run.", items=TOOL),
        tool_choice=described(
            "string", "Whether it may or must call one.", enum=["auto", "none", "required"]
        ),
        max_tokens=described("integer", "A longer reply fails the node.", minimum=1),
        temperature=described("number", "Lower is less random.", minimum=0, maximum=2),
        stop=described("array", "Texts that end the reply.", items={"type": "string"}),
        effort=described("string", "How hard a model reasons.", examples=["low", "high"]),
    ),
    output_schema=object_schema(
        ["text", "tool_calls", "usage"],
        text=described("string", "The reply."),
        json=described(None, "With schema, the reply parsed, unless it calls tools."),
        tool_calls=described("array", "The calls that the model asks for.", items=_TOOL_CALL),
        usage=object_schema(
            ["input_tokens", "output_tokens", "cost"],
            input_tokens=described("integer", "Cached ones included."),
            output_tokens=described("integer", "Reasoning included."),
            cost=described("number", "At the operator's prices, and 0 without them."),
        )
        | {"description": "What this attempt used, repairs included."},
    ),
    idempotent=True,
    text_params=frozenset({"prompt", "system", "stop"}),
)


def ai_type(services: Services, limits: Limits, resources: AsyncExitStack) -> Builtin:
    @on_first_use
    def client_of(name: str) -> ModelClient:
        client = _make_client(name, services.providers[name])
        resources.push_async_callback(client.close)
        return client

    def check(params: Json) -> None:
        if ("prompt" in params) == ("messages" in params):
            message = "exactly one of prompt and messages is required"
            raise ObjectionError("prompt", message, "give one of them")
        if params.get("prompt", UNKNOWN) in (None, ""):
            raise ObjectionError("prompt", "the prompt is empty", "say what to ask")
        if (schema := known(params, "schema")) is not None:
            compile_schema(schema)
        if params.get("model") is not UNKNOWN:
            services.model(params.get("model"))

    def price_of(name: str, model: str) -> Price | None:
        prices = services.providers[name].prices
        return prices.get(model) or prices.get("*")

    def estimate_usage(params: Json, streamed_chars: int) -> tuple[int, int, float]:
        asked = len(encode([params[name] for name in _SENT if name in params]))
        tokens = Tokens(asked // CHARS_PER_TOKEN, streamed_chars // CHARS_PER_TOKEN)
        price = price_of(*services.model(params.get("model")))
        return tokens.input, tokens.output, tokens.cost(price)

    async def run(ctx: NodeContext) -> Json:
        name, model = services.model(ctx.params.get("model"))
        ctx.metadata["model"] = f"{name}/{model}"
        price = price_of(name, model)
        if price is None and ctx.has_cost_budget:
            message = f"{name}/{model} has no price, so the run's cost budget could not hold"
            hint = "give it one in the services file, or budget tokens"
            raise NotAllowedError("model", message, hint)
        client = await client_of(name)
        output = await Conversation(ctx, client.ask, price, limits).hold(model)
        check_size_with_json(output, "the reply", limits)
        return output

    info = replace(
        _AI,
        description=_AI.description + _offer(services),
        review=review_by(check),
        estimate_usage=estimate_usage,
        mask_params=_mask_params,
        uses_service_keys=True,
        cache_variant=lambda params: "/".join(services.model(params.get("model"))),
        disabled_reason=missing_extra("ai", "openai", "anthropic"),
    )
    return Builtin(info, run)


def _mask_params(params: Json, secrets: Secrets) -> Json:
    """Roles and the names of keys are left alone, even if a secret happens to be "user"."""
    masked = dict(params)
    for name, value in params.items():
        if name in _LISTS:
            masked[name] = [_mask_params(item, secrets) for item in value]
        elif name in _DEFINITIONS:
            masked[name] = secrets.unnamed().mask_value(value)
        elif name in _SENT:
            masked[name] = secrets.mask_value(value)
    return masked


def _offer(services: Services) -> str:
    """Whoever writes a plan cannot read the services file."""
    providers = f" Providers: {', '.join(services.providers)}." if services.providers else ""
    return providers + (f" Default: {services.default_model}." if services.default_model else "")


def _make_client(name: str, provider: Provider) -> ModelClient:
    if provider.kind == "anthropic":
        from dagwire_server.nodes.ai.anthropic_client import AnthropicClient

        return AnthropicClient(name, provider)
    from dagwire_server.nodes.ai.openai_client import OpenAiClient

    return OpenAiClient(name, provider)
