"""What the types that move large data share: their memory, and their way out to a file."""

import asyncio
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
_GAP_SECONDS = 0.03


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
        self._has_turn = False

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
        if size > _SLOW_BYTES and not self._has_turn:
            self._has_turn = await self._turns.acquire()

    async def release(self) -> None:
        if self._has_turn:
            self._has_turn, loop = False, asyncio.get_running_loop()
            # The gap starts once the executor has written the output, in this pass of the loop.
            loop.call_soon(loop.call_later, _GAP_SECONDS, self._turns.release)
        if held := self._held:
            self._held = None
            await held.aclose()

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
            check_fits_value(what, len(values.encode(output)), limits, param)
