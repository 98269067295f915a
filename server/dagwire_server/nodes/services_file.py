"""The tables of the services file, which docs/models.md describes."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

COMPATIBLE_URLS = {
    "cohere": "https://api.cohere.ai/compatibility/v1",
    "groq": "https://api.groq.com/openai/v1",
    "huggingface": "https://router.huggingface.co/v1",
    "mistral": "https://api.mistral.ai/v1",
    "xai": "https://api.x.ai/v1",
}
"""The library reaches these by SDKs of their own, which would not keep our rules for keys."""
SELF_HOSTED_KINDS = ("azure", "litellm", "ollama", "vllm")
"""These have no address but the operator's."""
CLOUD_KINDS = ("bedrock", "bedrock-mantle", "google-cloud")
"""Without a key, these use the credentials of the machine."""
KINDS = (
    *("openai", "anthropic", "google", "openrouter", "deepseek"),
    *CLOUD_KINDS,
    *SELF_HOSTED_KINDS,
    *COMPATIBLE_URLS,
    *("alibaba", "cerebras", "cloudflare", "crusoe", "fireworks", "github-copilot", "heroku"),
    *("meta", "moonshotai", "nebius", "otari", "ovhcloud", "sambanova", "snowflake", "stav"),
    *("together", "vercel", "zai"),
)
"""Pydantic AI's names. They are listed here since importing it takes seconds."""


class _Table(Struct, forbid_unknown_fields=True, kw_only=True):
    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"  # It may hold a key.


class Variable(_Table):
    """Stands for the value of an environment variable, until the file has been read."""

    env: str


type Text = str | Variable
type _Rate = Annotated[float, Meta(ge=0, le=1e12)]


class Price(_Table):
    """Per million tokens. Those of the cache cost as much as other input unless they are given."""

    input: _Rate
    output: _Rate
    cached_input: _Rate | None = None
    cache_write: _Rate | None = None


class Provider(_Table):
    kind: str = ""
    api: Literal["responses", "chat"] | None = None
    base_url: str = ""
    region: str = ""
    options: dict[str, Text] = field(default_factory=dict)
    """Further arguments for the library's provider."""
    key: Text = ""
    headers: dict[str, Text] = field(default_factory=dict)
    default_model: str = ""
    models: tuple[str, ...] | None = None
    prices: dict[str, Price] = field(default_factory=dict)
    windows: dict[str, Annotated[int, Meta(ge=256)]] = field(default_factory=dict)
    max_tokens_field: Literal["max_tokens", "max_completion_tokens"] | None = None


class McpServer(_Table):
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, Text] = field(default_factory=dict)
    dir: str = ""
    url: str = ""
    key: Text = ""
    headers: dict[str, Text] = field(default_factory=dict)
    tools: tuple[str, ...] | None = None


class ServicesFile(_Table):
    default_model: str = ""
    providers: dict[str, Provider] = field(default_factory=dict)
    mcp: dict[str, McpServer] = field(default_factory=dict)


def as_texts(table: Mapping[str, Text]) -> dict[str, str]:
    """A table of a service that `Services` has read, and in which no `Variable` is left."""
    return {name: str(value) for name, value in table.items()}
