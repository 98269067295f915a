"""The API's conventions for single fields: JSON as text, times in microseconds, errors."""

from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

import msgspec

from dagwire.literals import EDGE_STATES, ERROR_KINDS, WAIT_KINDS, EdgeState
from dagwire.results import Failure, Usage, Wait

if TYPE_CHECKING:
    from dagwire.v1 import events_pb2

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_decode = msgspec.json.Decoder().decode


def read_json(text: str | bytes) -> Any:
    return _decode(text) if text else None


def read_time(unix_micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=unix_micros)


def read_optional_time(unix_micros: int) -> datetime | None:
    return read_time(unix_micros) if unix_micros else None


def read_failure(error: events_pb2.Error) -> Failure | None:
    if not error.reason:
        return None
    kind = ERROR_KINDS.get(error.kind, "unknown") if error.kind else "failed"
    return Failure(error.reason, error.message, kind)


def read_wait(wait: events_pb2.Wait) -> Wait | None:
    if not wait.kind:
        return None
    due = read_optional_time(wait.due_unix_micros)
    return Wait(WAIT_KINDS.get(wait.kind, "unknown"), wait.key or None, due)


def read_edge_state(state: int) -> EdgeState | None:
    return EDGE_STATES.get(state, "unknown") if state else None


def read_usage(usage: events_pb2.Usage) -> Usage:
    return Usage(usage.input_tokens, usage.output_tokens, usage.cost)
