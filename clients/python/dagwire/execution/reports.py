"""What an executor is asked to run, and what it reports back. All of it is plain data."""

from collections.abc import Callable
from enum import IntEnum
from typing import NamedTuple

import msgspec

from dagwire.execution.masking import Secrets
from dagwire.v1 import events_pb2

type Inputs = dict[str, tuple[str | bytes, str]]
"""Output and metadata as JSON text, by upstream id."""


OVER_LIMIT = b"<over value_bytes>"
"""Stands for an input that is too large to give. It is not JSON, so nothing takes it for data."""


class ErrorKind(IntEnum):
    """What the engine goes by. A handler can choose any reason, but not the kind."""

    FAILED = events_pb2.ERROR_KIND_FAILED
    REJECTED = events_pb2.ERROR_KIND_REJECTED
    UNANSWERED = events_pb2.ERROR_KIND_UNANSWERED
    TIMED_OUT = events_pb2.ERROR_KIND_TIMED_OUT
    INTERRUPTED = events_pb2.ERROR_KIND_INTERRUPTED
    WORKER_LOST = events_pb2.ERROR_KIND_WORKER_LOST
    CRASHED = events_pb2.ERROR_KIND_CRASHED
    NOT_STARTED = events_pb2.ERROR_KIND_NOT_STARTED
    EXHAUSTED = events_pb2.ERROR_KIND_EXHAUSTED
    CANCELLED = events_pb2.ERROR_KIND_CANCELLED


class Usage(NamedTuple):
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def plus(self, more: Usage | events_pb2.Usage) -> Usage:
        return Usage(*(own + getattr(more, name) for name, own in self._asdict().items()))


class _Message(msgspec.Struct, tag_field="kind", gc=False):
    pass


class Job(_Message):
    """One attempt of one node."""

    node_id: str
    attempt: int
    type: str
    params_json: bytes
    inputs: Callable[[], Inputs]
    """Gathered only if they are wanted, since there may be very many. They no longer change."""
    timeout_ms: float
    idempotent: bool
    key: str
    has_cost_budget: bool
    traceparent: str = ""
    isolated: bool = False
    """It is suspected of having crashed a process, so its handler gets one of its own."""
    secrets: Secrets | None = None
    """These are masked in what it streams. A worker has none, and leaves that to the server."""


class Failure(_Message):
    reason: str
    message: str
    retryable: bool = True
    retry_after_ms: float = 0
    error_kind: ErrorKind = ErrorKind.FAILED
    traceback: str = ""
    """Where the handler raised. Like the message, it may hold a secret."""


def timed_out(timeout_ms: float) -> Failure:
    message = f"the attempt took longer than its timeout of {timeout_ms:,.0f} ms"
    return Failure("TIMEOUT", message, error_kind=ErrorKind.TIMED_OUT)


def interrupted(message: str, kind: ErrorKind = ErrorKind.INTERRUPTED) -> Failure:
    return Failure("INTERRUPTED", message, error_kind=kind)


class AttemptEnded(_Message):
    """A node's id and attempt are its token: a report about any but the current one is dropped."""

    node_id: str
    attempt: int
    output_json: bytes = b""
    metadata_json: bytes = b""
    failure: Failure | None = None
    lingers: bool = False
    """Its handler has not returned, so an AttemptStopped will follow."""
    inputs_unread: bool = False
    """The handler is known not to have looked at its inputs, so a cache may ignore them."""
    code_version: str = ""
    """That of the worker's handler, if a worker ran it."""


class AttemptStopped(_Message):
    """The handler of an attempt that was aborted, or that lingered, is gone."""

    node_id: str
    attempt: int


class AttemptProgressed(_Message):
    node_id: str
    attempt: int
    fraction: float | None
    message: str


class AttemptStreamed(_Message):
    node_id: str
    attempt: int
    channel: str
    text: str


class AttemptSpent(_Message):
    node_id: str
    attempt: int
    usage: Usage


type Report = AttemptEnded | AttemptStopped | AttemptProgressed | AttemptStreamed | AttemptSpent
