"""A thread for each blocking attempt: in a pool, a stuck one would hold up others, and the exit."""

import asyncio
import concurrent.futures
import contextvars
import threading
from collections.abc import Callable
from typing import Any

from dagwire.authoring import NodeContext, NodeError


class HandlerThreads:
    def __init__(self, most: int) -> None:
        self._most = most
        self._spare = threading.Semaphore(most)

    async def run(
        self, node_type: str, call: Callable[[NodeContext], Any], context: NodeContext
    ) -> tuple[Any, BaseException | None]:
        """Gives the output or the error, as futures and coroutines rewrite a StopIteration."""
        if not self._spare.acquire(blocking=False):
            message = f"{self._most:,} blocking handlers have not returned, most after a cancel"
            raise NodeError(message, reason="LIMIT_EXCEEDED")
        done: concurrent.futures.Future[tuple[Any, BaseException | None]]
        done = concurrent.futures.Future()
        done.set_running_or_notify_cancel()

        def work() -> None:
            output, failure = None, None
            try:
                output = call(context)
            except BaseException as error:
                failure = error
            self._spare.release()
            done.set_result((output, failure))

        in_context, name = contextvars.copy_context().run, f"node-{node_type}"
        try:
            threading.Thread(target=in_context, args=(work,), name=name, daemon=True).start()
        except RuntimeError:  # The system has no more threads to give.
            self._spare.release()
            raise
        return await asyncio.wrap_future(done)
