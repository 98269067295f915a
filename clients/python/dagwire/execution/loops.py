"""The event loop of a process that only runs handlers."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any

logger = logging.getLogger(__name__)


def run_handler_loop(main: Coroutine[Any, Any, None]) -> None:
    """It uses uvloop, which comes with the `dagwire` command, the only program that calls this."""
    import uvloop

    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        runner.get_loop().set_exception_handler(_log_stray_error)
        runner.run(main)


def _log_stray_error(_loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """The default handler would quote the error and a callback's arguments, with their secrets."""
    logger.error("a handler's task or callback failed", exc_info=context.get("exception"))
