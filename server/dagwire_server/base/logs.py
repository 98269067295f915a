"""The server's log, on stderr, with secrets masked."""

import logging
from collections.abc import MutableMapping
from contextvars import ContextVar
from typing import Any

from dagwire.execution.failures import without_messages
from dagwire_server.base.masking import Secrets

NAMESPACE = ContextVar("namespace", default="")
"""Whose work a task does. The tasks that it starts inherit this."""


class _MaskingHandler(logging.StreamHandler):  # type: ignore[type-arg]
    def __init__(self, secrets: Secrets, formatter: logging.Formatter) -> None:
        super().__init__()
        self.setFormatter(formatter)
        self._secrets = secrets

    def format(self, record: logging.LogRecord) -> str:
        return self._secrets.mask_message(super().format(record))


def _add_namespace(_logger: object, _level: str, entry: MutableMapping[str, Any]) -> Any:
    return {**entry, "namespace": name} if (name := NAMESPACE.get()) else entry


def _without_messages(exc_info: tuple[object, BaseException, object]) -> str:
    return without_messages(exc_info[1])


def log_as_json(secrets: Secrets | None) -> None:
    """One object per line. A worker does not know the secrets, so it logs no error's message."""
    import structlog

    errors = structlog.processors.format_exc_info
    if secrets is None:
        secrets, errors = Secrets({}), structlog.processors.ExceptionRenderer(_without_messages)
    formatter = structlog.stdlib.ProcessorFormatter(
        processors=[
            structlog.processors.TimeStamper(fmt="iso", key="time"),
            structlog.stdlib.add_log_level,
            _add_namespace,
            structlog.stdlib.ExtraAdder(),
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            errors,
            structlog.processors.JSONRenderer(),
        ]
    )
    logging.basicConfig(
        level=logging.INFO, handlers=[_MaskingHandler(secrets, formatter)], force=True
    )
    logging.captureWarnings(True)


def log_as_text(secrets: Secrets) -> None:
    """For an embedded engine, whose user is told of a bad graph without the log's help."""
    handler = _MaskingHandler(secrets, logging.Formatter("%(message)s"))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("dagwire_server.api").setLevel(logging.ERROR)
