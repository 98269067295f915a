"""The messages that an agent's turns have added to its conversation."""

from typing import NamedTuple

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json, encode
from dagwire_server.nodes.ai.parts import message_of

_LEFT_OUT = "[This result is left out, since the conversation has grown too long.]"


class Mark(NamedTuple):
    """The history as it stood before a turn."""

    length: int
    first_whole: int
    """The results before this message are left out."""


class History:
    """`ai` fits a conversation to the model's window. This keeps it within the size of a value."""

    def __init__(self, limits: Limits) -> None:
        self._most_bytes = limits.value_bytes // 2
        self._messages: list[Json] = []
        self._result_sizes: list[int] = []
        self._result_bytes = 0
        self._first_whole = 0

    def add_reply(self, output: Json) -> None:
        self._messages.append(message_of(output))
        self._result_sizes.append(0)

    def add_result(self, call_id: str, content: Json, is_error: bool) -> None:
        result = {"tool_call_id": call_id, "content": content, "is_error": is_error}
        self._messages.append({"role": "tool", **result})
        self._result_sizes.append(size := len(encode(content)))
        self._result_bytes += size
        if self._result_bytes > self._most_bytes:
            # Half goes at once, so that the provider's cache of the prompt is seldom lost.
            newest = len(self._messages) - 1
            while self._result_bytes > self._most_bytes // 2 and self._first_whole < newest:
                self._result_bytes -= self._result_sizes[self._first_whole]
                self._first_whole += 1

    def mark(self) -> Mark:
        return Mark(len(self._messages), self._first_whole)

    def messages(self, mark: Mark) -> list[Json]:
        oldest = [
            message | {"content": _LEFT_OUT} if message["role"] == "tool" else message
            for message in self._messages[: mark.first_whole]
        ]
        return oldest + self._messages[mark.first_whole : mark.length]
