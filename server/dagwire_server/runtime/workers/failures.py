"""Reads a failure that a worker reports. The handler chose its reason, and the worker its cause."""

import math

from dagwire.execution.failures import CAUSES
from dagwire.execution.limits import TRACEBACK_CHARS
from dagwire.execution.reports import ErrorKind, Failure
from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base.values import shorten

_KINDS = {cause: kind for kind, cause in CAUSES.items()}
_KINDS_BY_REASON = {"TIMEOUT": ErrorKind.TIMED_OUT, "INTERRUPTED": ErrorKind.INTERRUPTED}
"""For workers that predate causes."""


def read_failure(given: pb.Failure) -> Failure:
    wait_ms = max(given.retry_after_ms, 0) if math.isfinite(given.retry_after_ms) else 0
    if given.cause or given.permanent:
        kind = _KINDS.get(given.cause, ErrorKind.FAILED)
    else:
        kind = _KINDS_BY_REASON.get(given.reason, ErrorKind.FAILED)
    # The margin leaves whole a traceback that the worker has already shortened.
    traceback = shorten(given.traceback, 2 * TRACEBACK_CHARS)
    reason = given.reason or "FAILED"
    return Failure(reason, given.message, not given.permanent, wait_ms, kind, traceback)
