"""What the engine and a model process say to each other."""

from enum import Enum, auto
from typing import Any

from msgspec import Struct, field

from dagwire_server.nodes.services_file import Price, Provider

CHARS_PER_TOKEN = 4


class Target(Struct):
    name: str
    """Of the provider."""
    provider: Provider
    model: str


class Question(Struct, kw_only=True):
    system: str
    messages: list[Any]
    """Of the roles `user`, `assistant` and `tool`, each with a list of parts as its `content`."""
    tools: list[Any]
    schema: Any
    """For the provider to enforce if it can. `system` tells the model of it in any case."""
    settings: dict[str, Any]
    """Those of the node's params that tune the model."""


class Tokens(Struct):
    input: int = 0
    """Those read from the provider's cache and written to it included."""
    output: int = 0
    cached: int = 0
    cache_written: int = 0

    def cost(self, price: Price | None) -> float:
        if price is None:
            return 0
        total = self.input * price.input + self.output * price.output
        for count, rate in (
            (self.cached, price.cached_input),
            (self.cache_written, price.cache_write),
        ):
            if rate is not None:
                total += count * (rate - price.input)
        return max(total, 0) / 1e6


class Finish(Enum):
    DONE = auto()
    LENGTH = auto()
    REFUSED = auto()


class Failure(Struct):
    message: str
    reason: str = "FAILED"
    retryable: bool = True
    retry_after: float = 0
    too_long: bool = False
    """The question does not fit the model's window."""


class _Message(Struct, tag=True):
    call: int


class Describe(_Message):
    target: Target


class Ask(_Message):
    target: Target
    question: Question


class Cancel(_Message):
    pass


class Description(_Message):
    """What is published about a model."""

    price: Price | None = None
    window: int | None = None
    failure: Failure | None = None


class Progress(_Message):
    """The provider has taken the request, and will charge for it."""

    text: str
    other_chars: int
    """How much reasoning, and how much of tools' arguments, came with the text."""
    tokens: Tokens
    """As counted so far."""


class Answer(_Message):
    finish: Finish | None = None
    stop_reason: str = ""
    """In the provider's words."""
    tool_calls: list[Any] = field(default_factory=list)
    reply: Any = None
    tokens: Tokens | None = None
    """The provider's last count, if it gave one."""
    listed_cost: float | None = None
    failure: Failure | None = None


type ToProcess = Describe | Ask | Cancel
type FromProcess = Description | Progress | Answer
