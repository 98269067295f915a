"""One call to a model, in no provider's terms: the question, and the reply as it arrives."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json, encode
from dagwire_server.nodes.builtin import as_text, check_size, with_json
from dagwire_server.nodes.services_file import Price

CHARS_PER_TOKEN = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Question:
    model: str
    system: str
    messages: Sequence[Json]
    """Of the roles `user`, `assistant` and `tool`, each with text as its `content`."""
    tools: Sequence[Json]
    schema: Json
    """For the provider to enforce if it can. `system` tells the model of it in any case."""
    settings: dict[str, Json]
    """Those of the node's params that tune the model."""


class Ending(Enum):
    DONE = auto()
    LENGTH = auto()
    REFUSED = auto()


@dataclass(slots=True)
class Tokens:
    input: int = 0
    """Those read from the provider's cache and written to it included."""
    output: int = 0
    cached: int = 0
    cache_written: int = 0
    final: bool = False
    """Whether the provider has given its last count."""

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


@dataclass(slots=True)
class ToolCall:
    id: str
    name: str
    pieces: list[str] = field(default_factory=list)

    @property
    def arguments(self) -> Json:
        """An object, or what the model wrote if that is none."""
        text = "".join(self.pieces)
        parsed = with_json({}, text.strip() or "{}").get("json")
        return parsed if isinstance(parsed, dict) else text


class Reply:
    """A provider fills it in, so that what has arrived is known however the call ends."""

    def __init__(self, on_text: Callable[[str], None], limits: Limits) -> None:
        self.begun = False
        """The provider has taken the request, and will charge for it."""
        self.calls: list[ToolCall] = []
        self.tokens = Tokens()
        self.ending: Ending | None = None
        self.stop_reason = ""
        """In the provider's words."""
        self._on_text = on_text
        self._limits = limits
        self._pieces: list[str] = []
        self._size = 0

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def add_text(self, piece: str | None) -> None:
        if piece:
            self._add(self._pieces, piece)
            self._on_text(piece)

    def add_call(self, call_id: str | None, name: str | None) -> ToolCall:
        self.calls.append(ToolCall(call_id or "", name or ""))
        return self.calls[-1]

    def add_arguments(self, call: ToolCall, piece: Json) -> None:
        if piece:
            self._add(call.pieces, as_text(piece))

    def tool_calls(self, question: Question) -> list[Json]:
        """With ids that are new to the conversation: some servers give none, or count from 0."""
        taken = {""} | {c["id"] for each in question.messages for c in each.get("tool_calls", ())}
        for call in self.calls:
            if call.id in taken:
                call.id = f"call_{secrets.token_hex(12)}"
            taken.add(call.id)
        return [{"id": c.id, "name": c.name, "arguments": c.arguments} for c in self.calls]

    def estimate_tokens(self, question: Question) -> None:
        """The count comes last, and a budget must also hold for calls that never get that far."""
        asked = len(encode([question.system, question.messages, question.tools]))
        self.tokens.input = self.tokens.input or asked // CHARS_PER_TOKEN
        self.tokens.output = max(self.tokens.output, self._size // CHARS_PER_TOKEN)

    def _add(self, pieces: list[str], piece: str) -> None:
        self._size += len(piece)
        check_size("the size of the reply so far", self._size, self._limits)
        pieces.append(piece)


def arguments_object(call: Json) -> Json:
    """Providers refuse a conversation in which a call's arguments are not an object."""
    arguments = call["arguments"]
    return arguments if isinstance(arguments, dict) else {"INVALID_JSON": arguments}


def parameters_of(tool: Json) -> Json:
    return {"type": "object", "properties": {}, **tool.get("parameters", {})}
