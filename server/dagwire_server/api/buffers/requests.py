"""Large requests take turns for memory. Those that cannot wait for it are refused."""

import asyncio
import contextlib
import gc
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextvars import ContextVar
from pathlib import Path
from resource import getpagesize
from typing import Any
lazy import ctypes

from dagwire_server.base import logs
from dagwire_server.base.errors import OverloadedError
from dagwire_server.base.limits import INLINE_PARSE_BYTES, MIB, Limits
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.graph.value_memory import MOST_BYTES_PER_CHAR, most_value_memory

_COPIES = 5
"""Of a request's text, on its way from the socket to the parser."""
_LARGE_BYTES = 1 * MIB
_TRIMMED_BYTES, _TRIM_SECONDS = 8 * MIB, 0.05
_LARGE_PER_NAMESPACE = 2
"""Each takes a thread, of which the namespaces share a few."""
_PATIENCE_SECONDS = 30
_TICK_SECONDS = 0.02
_FULL = 0.4
"""Of `memory_bytes`. What has arrived by then has yet to be copied."""

_HAS_BEEN_READ: ContextVar[asyncio.Event | None] = ContextVar("has_been_read", default=None)


def release_memory() -> None:
    """A handler calls this before a long wait, so that no other request waits behind it."""
    if has_been_read := _HAS_BEEN_READ.get():
        has_been_read.set()


def _overloaded() -> OverloadedError:
    return OverloadedError("the server has too many large requests for its limit of memory_bytes")


class RequestBuffers:
    def __init__(self, memory: MemoryBudget, limits: Limits) -> None:
        self.limits = limits
        self._memory = memory
        self._queued = 0
        """The bytes of the requests that have yet to get their turn."""
        self._turns = defaultdict[str, asyncio.Semaphore](
            lambda: asyncio.Semaphore(_LARGE_PER_NAMESPACE)
        )
        self._arriving: dict[asyncio.Timeout, bool] = {}
        """Oldest first, each with whether it was already there at the last tick."""
        self._timer: asyncio.TimerHandle | None = None
        self._will_trim = False
        self._unwatched: asyncio.Task[Any] | None = None

    def claim_unwatched_arrival(self) -> bool:
        """Whether the current call may skip `receive`, which costs a small one a tenth of its time.

        One arrival goes on however full the process is, so one at a time needs no watching.
        """
        if self._arriving or (self._unwatched and not self._unwatched.done()):
            return False
        self._unwatched = asyncio.current_task()
        return True

    def end_unwatched_arrival(self) -> None:
        self._unwatched = None

    async def serve[Response](
        self, size: int, handle: Callable[[], Coroutine[Any, Any, Response]]
    ) -> Response:
        """Call `handle` with the memory to parse a request of this size. Raises OverloadedError."""
        if size <= INLINE_PARSE_BYTES:
            return await handle()
        need = min(MOST_BYTES_PER_CHAR * size, _COPIES * size + most_value_memory(self.limits))
        async with contextlib.AsyncExitStack() as held:
            held.callback(self._note_freed, size)
            with self.queueing() as add:
                add(size)
                await self._wait_for_turn(held, size, need)
            _HAS_BEEN_READ.set(has_been_read := asyncio.Event())
            handling = asyncio.create_task(handle())
            handling.add_done_callback(lambda _: has_been_read.set())
            try:
                await has_been_read.wait()
            except asyncio.CancelledError:
                # A thread cannot be cancelled, so its memory is not free until it ends.
                await has_been_read.wait()
                handling.cancel()
                await asyncio.gather(handling, return_exceptions=True)
                raise
        self._memory.charge(2 * size)
        try:
            return await handling
        finally:
            self._memory.charge(-2 * size)
            del handling  # Through a traceback, it would keep the request until a collection.

    @contextlib.contextmanager
    def queueing(self) -> Iterator[Callable[[int], None]]:
        """Gives a function that counts more of one request's bytes, or raises OverloadedError."""
        own = 0

        def add(size: int) -> None:
            nonlocal own
            is_over = self._queued + size > self._memory.capacity // 4
            if is_over and own + size > INLINE_PARSE_BYTES and self._queued > own:
                raise _overloaded()
            own, self._queued = own + size, self._queued + size
            self._memory.charge(size)

        try:
            yield add
        finally:
            self._queued -= own
            self._memory.charge(-own)
            self._note_freed(own)

    async def receive[Message](self, read: Awaitable[Message]) -> Message:
        """For gRPC, which gathers a whole request before it tells its size.

        While the process is near its limit, only the oldest slow arrival goes on.
        """
        if not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        try:
            async with asyncio.timeout(None) as arrival:
                self._arriving[arrival] = False
                try:
                    return await read
                finally:
                    self._arriving.pop(arrival, None)
        except TimeoutError:
            self._note_freed(self.limits.request_bytes)
            raise _overloaded() from None

    async def _wait_for_turn(self, held: contextlib.AsyncExitStack, size: int, need: int) -> None:
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                if size > _LARGE_BYTES:
                    await held.enter_async_context(self._turns[logs.NAMESPACE.get()])
                await held.enter_async_context(self._memory.reserve(need))
        except TimeoutError:
            raise _overloaded() from None

    def _note_freed(self, size: int) -> None:
        if size > _TRIMMED_BYTES and not self._will_trim:
            self._will_trim = True
            asyncio.get_running_loop().call_later(_TRIM_SECONDS, self._trim)

    def _trim(self) -> None:
        """A refused request lives on in its traceback's cycle, and glibc keeps what is freed."""
        self._will_trim = False
        gc.collect(1)
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            asyncio.get_running_loop().run_in_executor(None, trim, 0)

    def _tick(self) -> None:
        slow = [arrival for arrival, was_there in self._arriving.items() if was_there]
        self._arriving = dict.fromkeys(self._arriving, True)
        if len(slow) > 1 and _resident_bytes() > _FULL * self.limits.memory_bytes:
            for arrival in slow[1:]:
                del self._arriving[arrival]
                arrival.reschedule(0)
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(_TICK_SECONDS, self._tick) if self._arriving else None


def _resident_bytes() -> int:
    """It is 0 where there is no /proc."""
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * getpagesize()
    except OSError:
        return 0
