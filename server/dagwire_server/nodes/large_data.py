"""What the types that move large data share: their memory, and their way out to a file."""

from contextlib import AsyncExitStack, suppress
from typing import Self

from dagwire.authoring import NodeError
from dagwire_server.base import values
from dagwire_server.base.limits import KIB, Limits, over_limit
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.base.values import Json

UNRESERVED_BYTES = 256 * KIB
"""So much is held without asking for memory."""
_COPIES = 2
"""Data is held as it came, and as the JSON that is committed. Other copies last only a moment."""
_JSON_GROWTH = 7
"""JSON writes a control character in six bytes, and an output may hold its text parsed too."""


class Reservation:
    """One attempt's share of the budget. It is never held while waiting for more."""

    def __init__(self, memory: MemoryBudget) -> None:
        self._memory = memory
        self._held: AsyncExitStack | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.release()

    async def for_value(self, size: int) -> None:
        if size > UNRESERVED_BYTES:
            await self.resize(_COPIES * size)

    async def resize(self, size: int) -> None:
        await self.release()
        self._held = AsyncExitStack()
        await self._held.enter_async_context(self._memory.reserve(size))

    async def release(self) -> None:
        if held := self._held:
            self._held = None
            await held.aclose()


class TooLargeError(NodeError):
    def __init__(self, what: str, size: int, limits: Limits, param: str) -> None:
        message = over_limit(what, size, limits.value_bytes, "value_bytes")
        hint = f"set {param} to blob, which gives a file"
        super().__init__(f"{message}: {hint}", reason="LIMIT_EXCEEDED", retryable=False)


def check_fits_value(what: str, size: int, limits: Limits, param: str) -> None:
    """`param` is the one that would make the data a file."""
    if size > limits.value_bytes:
        raise TooLargeError(what, size, limits, param)


def check_output_fits(output: dict[str, Json], key: str, limits: Limits, param: str) -> None:
    """The engine would refuse it too, but could say neither why it is so large nor what to do."""
    if isinstance(text := output[key], str) and len(text) * _JSON_GROWTH > limits.value_bytes:
        what = "the size of the output"
        if "json" in output:
            source = "the body" if key == "body" else key
            what += f", which holds {source} both as text and parsed as json,"
        with suppress(RecursionError):  # The engine reports the nesting.
            check_fits_value(what, len(values.encode(output)), limits, param)


def check_fits_file(what: str, size: int, limits: Limits) -> None:
    if size > limits.blob_bytes:
        message = over_limit(what, size, limits.blob_bytes, "blob_bytes")
        raise NodeError(message, reason="LIMIT_EXCEEDED", retryable=False)
