"""Passes what an isolated handler logs to its parent, which knows the secrets to mask."""

import logging
import os
from collections.abc import Callable

from dagwire.execution.failures import without_messages


def forward_logs(send: Callable[[logging.LogRecord], None]) -> None:
    logging.root.handlers = [_ForwardingHandler(send)]
    logging.captureWarnings(True)


def log_forwarded(record: logging.LogRecord) -> None:
    if (logger := logging.getLogger(record.name)).isEnabledFor(record.levelno):
        logger.handle(record)


class _ForwardingHandler(logging.Handler):
    def __init__(self, send: Callable[[logging.LogRecord], None]) -> None:
        super().__init__()
        self._send = send
        self._pid = os.getpid()

    def emit(self, record: logging.LogRecord) -> None:
        if os.getpid() != self._pid:  # The frames of two processes could interleave.
            return
        try:
            self._send(_plain(record))
        except Exception:
            self.handleError(record)


def _plain(record: logging.LogRecord) -> logging.LogRecord:
    """An error goes without its message, since the parent may be a worker, which cannot mask."""
    fields = {
        name: value if isinstance(value, (str, int, float)) else repr(value)
        for name, value in vars(record).items()
        if value is not None and name not in ("args", "exc_info", "exc_text")
    }
    fields["msg"] = record.getMessage()
    if record.exc_info and (error := record.exc_info[1]):
        fields["exception"] = without_messages(error)
    return logging.makeLogRecord(fields)
