"""Bounds what is being sent. A client that has stopped reading makes way for those that read."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from dagwire_server.base.errors import OverloadedError
from dagwire_server.base.limits import KIB
from dagwire_server.base.memory import MemoryBudget

UNCOUNTED_BYTES = 16 * KIB
"""A message this small takes less than its stream does, and is simply sent."""
_COPIES = 4
"""What a message was made from, the message, its bytes, and the transport's own."""
_TICK_SECONDS, _STALLED_TICKS = 0.25, 4


@dataclass(eq=False, slots=True)
class _Sending:
    size: int
    disconnect: Callable[[], None] | None
    turn: asyncio.Future[None] | None = None
    ticks: int = 0


class ResponseBuffers:
    def __init__(self, memory: MemoryBudget) -> None:
        self._memory = memory
        self._allowance = memory.capacity // 4
        """For what is being sent, and again for what waits to be."""
        self._sending: dict[_Sending, None] = {}
        self._waiting: deque[_Sending] = deque()
        self._sending_bytes = self._waiting_bytes = 0
        self._timer: asyncio.TimerHandle | None = None

    async def send[Result](
        self,
        size: int,
        write: Callable[[], Awaitable[Result]],
        disconnect: Callable[[], None] | None = None,
    ) -> Result:
        """Wait for room to encode a message or to write it. Raises OverloadedError.

        A `write` that waits for the client needs a `disconnect`, which breaks it off.
        """
        if size <= UNCOUNTED_BYTES:
            return await write()
        sending = _Sending(_COPIES * size, disconnect)
        if self._waiting_bytes > self._allowance:
            raise OverloadedError("the server has too much to send for its limit of memory_bytes")
        self._memory.charge(sending.size)
        self._waiting.append(sending)
        self._waiting_bytes += sending.size
        try:
            self._admit()
            if sending not in self._sending:
                sending.turn = asyncio.get_running_loop().create_future()
                await sending.turn
            return await write()
        finally:
            self._memory.charge(-sending.size)
            if sending in self._sending:
                del self._sending[sending]
                self._sending_bytes -= sending.size
            else:
                self._waiting.remove(sending)
                self._waiting_bytes -= sending.size
            self._admit()

    def _admit(self) -> None:
        while self._waiting and self._sending_bytes <= self._allowance:
            self._sending[sending := self._waiting.popleft()] = None
            self._waiting_bytes -= sending.size
            self._sending_bytes += sending.size
            if sending.turn and not sending.turn.done():
                sending.turn.set_result(None)
        if self._sending and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        """Time is counted in ticks, so a server that was stalled blames no client for it."""
        self._timer, needed = None, max(self._waiting_bytes, -self._memory.free)
        for sending in [*self._sending]:
            sending.ticks += 1
            if needed > 0 and sending.disconnect and sending.ticks > _STALLED_TICKS:
                needed -= sending.size
                sending.disconnect()
        self._admit()
