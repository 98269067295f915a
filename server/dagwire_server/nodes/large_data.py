"""What the types that move large data share: their memory, and their way out to a file."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Self

from dagwire.authoring import NodeError
from dagwire_server.base import values
from dagwire_server.base.limits import KIB, MIB, Limits, over_limit
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.base.transfers import TransferPool
from dagwire_server.base.values import Json

UNRESERVED_BYTES = 256 * KIB
"""So much is held without asking for memory."""
_COPIES = 2
"""Data is held as it came, and as the JSON that is committed. Other copies last only a moment."""
_JSON_GROWTH = 7
"""JSON writes a control character in six bytes, and an output may hold its text parsed too."""
_SLOW_BYTES = 2 * MIB
_LONGEST_GAP_SECONDS = 0.2
_PIECE_CHARS = 64 * KIB


class Reservations:
    """Those of one type's attempts."""

    def __init__(self, memory: MemoryBudget) -> None:
        self._memory = memory
        self._transfers = TransferPool(memory)
        self._turns = asyncio.Lock()

    def new(self) -> Reservation:
        return Reservation(self._memory, self._transfers, self._turns)


class Reservation:
    """One attempt's share of the budget. It is never held while waiting for more."""

    def __init__(self, memory: MemoryBudget, transfers: TransferPool, turns: asyncio.Lock) -> None:
        self._memory = memory
        self._transfers = transfers
        self._turns = turns
        self._held: AsyncExitStack | None = None
        self._turn_began: float | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.release()

    async def for_value(self, size: int) -> None:
        if size > UNRESERVED_BYTES:
            await self._replace(self._memory.reserve(_COPIES * size))

    async def for_files(self, count: int = 1) -> None:
        await self._replace(self._transfers.hold(count))

    async def take_turn(self, size: int) -> None:
        """Making a large value stalls the server, so they are made singly, with gaps between."""
        if size > _SLOW_BYTES and self._turn_began is None:
            await self._turns.acquire()
            self._turn_began = time.monotonic()

    async def release(self) -> None:
        if (began := self._turn_began) is not None:
            self._turn_began = None
            # The gap starts once the executor has written the output, in this pass of the loop.
            asyncio.get_running_loop().call_soon(self._begin_gap, began)
        if held := self._held:
            self._held = None
            await held.aclose()

    def _begin_gap(self, turn_began: float) -> None:
        """It is as long as the turn was, so that other runs have half of the event loop's time."""
        seconds = min(time.monotonic() - turn_began, _LONGEST_GAP_SECONDS)
        asyncio.get_running_loop().call_later(seconds, self._turns.release)

    async def _replace(self, share: AbstractAsyncContextManager[None]) -> None:
        await self.release()
        self._held = AsyncExitStack()
        await self._held.enter_async_context(share)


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
            size = len(values.encode(output | {key: ""})) + _escaped_size(text)
            check_fits_value(what, size, limits, param)


def _escaped_size(text: str) -> int:
    """Pieces reuse one small buffer, which takes half the time that one large buffer does."""
    pieces = (text[at : at + _PIECE_CHARS] for at in range(0, len(text), _PIECE_CHARS))
    return sum(len(values.encode(piece)) - len('""') for piece in pieces)
