"""Makes the library's model for a provider of the services file."""

from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import infer_provider_class
lazy import boto3  # type: ignore[import-untyped]
lazy import botocore  # type: ignore[import-untyped]
lazy from botocore.config import Config  # type: ignore[import-untyped]
lazy from pydantic_ai.models.anthropic import AnthropicModel
lazy from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
lazy from pydantic_ai.profiles.mistral import mistral_model_profile
lazy from pydantic_ai.providers.bedrock import BedrockProvider
lazy from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

from dagwire_server.base.limits import HTTP_CONNECT_SECONDS, MODEL_SILENCE_SECONDS
from dagwire_server.nodes.ai.exchange import Question, Target
from dagwire_server.nodes.ai.limits import BLOCKING_CALLS
from dagwire_server.nodes.ai.process.transport import http_client, proxy_for
from dagwire_server.nodes.services_file import CLOUD_KINDS, COMPATIBLE_URLS, Provider, as_texts

_OPENAI_HOSTS = (".openai.com", ".openai.azure.com")
_CACHED = 256
_SETTINGS: Any = {"framing_announcement": "never"}
"""The library would add instructions of its own to a prompt."""
_ARGUMENT_NAMES = {
    "azure": {"base_url": "azure_endpoint"},
    "bedrock": {"region": "region_name"},
    "bedrock-mantle": {"region": "region_name"},
    "google-cloud": {"region": "location"},
    "litellm": {"base_url": "api_base"},
    "snowflake": {"api_key": "token"},
}


class Api(Enum):
    CHAT = auto()
    RESPONSES = auto()
    ANTHROPIC = auto()
    GOOGLE = auto()
    BEDROCK = auto()


_APIS = {
    "OpenAIResponsesModel": Api.RESPONSES,
    "AnthropicModel": Api.ANTHROPIC,
    "GoogleModel": Api.GOOGLE,
    "BedrockConverseModel": Api.BEDROCK,
}
"""By the name of a class, since importing one imports its SDK."""


class Endpoint(NamedTuple):
    model: Model
    api: Api


def endpoint_for(target: Target, question: Question | None = None) -> Endpoint:
    provider = target.provider
    table = msgspec.msgpack.encode(provider)
    if provider.api or provider.kind not in ("openai", "azure"):
        return _endpoint(table, target.model, provider.api)
    chat = _endpoint(table, target.model, "chat")
    if question is None:
        return chat
    # A model that takes tools only through Responses is OpenAI's, behind whatever gateway.
    only_there = chat.model.profile.get("openai_chat_function_tools_require_reasoning_off")
    is_openai = _host(provider).endswith(_OPENAI_HOSTS) and "api_version" not in provider.options
    # Responses has no `stop`.
    if (question.tools and only_there) or (is_openai and not question.settings.get("stop")):
        return _endpoint(table, target.model, "responses")
    return chat


@lru_cache(_CACHED)
def _endpoint(table: bytes, name: str, api: str | None) -> Endpoint:
    provider, client = msgspec.msgpack.decode(table, type=Provider), _client(table)
    model: Model
    if api == "responses":
        model = OpenAIResponsesModel(name, provider=client, settings=_SETTINGS)
    elif api or provider.kind in COMPATIBLE_URLS or provider.max_tokens_field:
        model = OpenAIChatModel(
            name, provider=client, settings=_SETTINGS, profile=_chat_profile(provider, name)
        )
    elif provider.kind == "anthropic":
        # A model that is newer than the library is asked too, and may refuse.
        model = AnthropicModel(
            name, provider=client, settings=_SETTINGS, profile={"supports_json_schema_output": True}
        )
    else:
        inferred: Any = type(infer_model(f"{provider.kind}:{name}", lambda _: client))
        model = inferred(name, provider=client, settings=_SETTINGS)
    sdk: Any = getattr(model, "client", None)
    if hasattr(sdk, "max_retries"):
        sdk.max_retries = 0  # The engine's retries are durable and visible, and hold no slot.
    known = (_APIS[each.__name__] for each in type(model).__mro__ if each.__name__ in _APIS)
    return Endpoint(model, next(known, Api.CHAT))


def _chat_profile(provider: Provider, name: str) -> Any:
    # OpenAI's reasoning models refuse the old name, and some imitations ignore the new one.
    is_official = provider.kind == "azure" or _host(provider).endswith(
        (".openai.com", ".azure.com")
    )
    field = provider.max_tokens_field or ("max_completion_tokens" if is_official else "max_tokens")
    profile = mistral_model_profile(name) if provider.kind == "mistral" else {}
    return {**profile, "openai_chat_supports_max_completion_tokens": field != "max_tokens"}


@lru_cache(_CACHED)
def _client(table: bytes) -> Any:
    provider = msgspec.msgpack.decode(table, type=Provider)
    kind, options = provider.kind, as_texts(provider.options)
    base_url = provider.base_url or COMPATIBLE_URLS.get(kind)
    if (
        kind == "azure"
        and "api_version" not in options
        and not urlsplit(str(base_url)).path.strip("/")
    ):
        base_url = f"{provider.base_url.rstrip('/')}/openai/v1"
    given = {
        "api_key": provider.key or (None if kind in CLOUD_KINDS else "none"),
        "base_url": base_url,
        "region": provider.region,
        "http_client": None if kind == "bedrock" else http_client(provider),
    }
    if kind == "google-cloud" and provider.key:
        del given["region"]  # Given both, the library would drop the key.
    names = _ARGUMENT_NAMES.get(kind, {})
    arguments: Any = {names.get(name, name): value for name, value in given.items() if value}
    if kind in COMPATIBLE_URLS:
        return OpenAICompatibleProvider(kind, **arguments | options)
    if kind == "bedrock":
        return _bedrock(provider, arguments | options)
    return infer_provider_class(kind)(**arguments | options)


def _bedrock(provider: Provider, arguments: dict[str, Any]) -> Any:
    """The library's own client retries by itself, and takes any proxy of the environment's."""
    key, url = arguments.pop("api_key", None), arguments.pop("base_url", None)
    proxy = proxy_for(url or f"https://bedrock-runtime.{provider.region}.amazonaws.com")
    config = Config(
        retries={"total_max_attempts": 1},
        connect_timeout=HTTP_CONNECT_SECONDS,
        read_timeout=MODEL_SILENCE_SECONDS,
        max_pool_connections=BLOCKING_CALLS,
        proxies={"https": proxy} if proxy else {},
        signature_version=botocore.UNSIGNED if key else None,
    )
    if key:  # Without these, boto3 would go looking for the machine's credentials.
        arguments |= {"aws_access_key_id": "none", "aws_secret_access_key": "none"}
    client = boto3.Session(**arguments).client("bedrock-runtime", endpoint_url=url, config=config)
    headers = ({"Authorization": f"Bearer {key}"} if key else {}) | as_texts(provider.headers)
    client.meta.events.register(
        "before-call", lambda params, **_: params["headers"].update(headers)
    )
    return BedrockProvider(bedrock_client=client)


def _host(provider: Provider) -> str:
    return urlsplit(provider.base_url).hostname or ""
