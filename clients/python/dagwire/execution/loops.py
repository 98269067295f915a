"""The event loops that the SDK makes for itself."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

logger = logging.getLogger(__name__)


def new_event_loop() -> asyncio.AbstractEventLoop:
    """uvloop is faster, and comes with the server, but the SDK does not depend on it."""
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def run_handler_loop(main: Coroutine[Any, Any, None]) -> None:
    """This is for a process that only runs handlers."""
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.get_loop().set_exception_handler(_log_stray_error)
        runner.run(main)


def _log_stray_error(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """The default handler would quote the error and a callback's arguments, with their secrets."""
    logger.error("a handler's task or callback failed", exc_info=context.get("exception"))
