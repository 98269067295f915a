"""The tables of the services file, which docs/models.md describes."""

from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct, field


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
    kind: Literal["openai", "anthropic"] | None = None
    base_url: str = ""
    key: Text = ""
    headers: dict[str, Text] = field(default_factory=dict)
    default_model: str = ""
    models: tuple[str, ...] | None = None
    prices: dict[str, Price] = field(default_factory=dict)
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
