"""The event loop that handlers run on. It has a thread of its own, so they are free to block it."""

import asyncio
import contextlib
import logging
import threading

import uvloop

from dagwire_server.limits import Limits
from dagwire_server.nodes.registry import Registry
from dagwire_server.worker.attempt import Attempt

logger = logging.getLogger(__name__)

_CLOSING_SECONDS = 2


class HandlerLoop:
    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._run, name="dagwire-handlers", daemon=True).start()

    def start(self, attempt: Attempt, limits: Limits) -> None:
        self._loop.call_soon_threadsafe(attempt.start, limits)

    def cancel(self, attempt: Attempt) -> None:
        self._loop.call_soon_threadsafe(attempt.cancel)

    async def close(self, registry: Registry) -> None:
        """If the loop is blocked, the commands that are left end with the process."""
        closing = asyncio.run_coroutine_threadsafe(registry.close(), self._loop)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.wrap_future(closing), _CLOSING_SECONDS)

    def _run(self) -> None:
        # A handler can stop its loop, and the worker would go on taking work that never starts.
        while True:
            try:
                self._loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                logger.warning("a handler's task tried to end the process", exc_info=True)
