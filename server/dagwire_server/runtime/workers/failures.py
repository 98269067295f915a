"""A failure as the protocol writes it. A reason is the handler's word, and a cause the worker's."""

import math

from dagwire.execution.reports import ErrorKind, Failure
from dagwire.v1 import worker_pb2 as pb

_KINDS = {
    pb.FAILURE_CAUSE_TIMEOUT: ErrorKind.TIMED_OUT,
    pb.FAILURE_CAUSE_SHUTDOWN: ErrorKind.INTERRUPTED,
    pb.FAILURE_CAUSE_PROCESS_LOST: ErrorKind.WORKER_LOST,
    pb.FAILURE_CAUSE_CRASH: ErrorKind.CRASHED,
}
_CAUSES = {kind: cause for cause, kind in _KINDS.items()}
_KINDS_BY_REASON = {"TIMEOUT": ErrorKind.TIMED_OUT, "INTERRUPTED": ErrorKind.INTERRUPTED}
"""For workers that predate causes."""


def read_failure(given: pb.Failure) -> Failure:
    wait_ms = max(given.retry_after_ms, 0) if math.isfinite(given.retry_after_ms) else 0
    if given.cause or given.permanent:
        kind = _KINDS.get(given.cause, ErrorKind.FAILED)
    else:
        kind = _KINDS_BY_REASON.get(given.reason, ErrorKind.FAILED)
    return Failure(given.reason or "FAILED", given.message, not given.permanent, wait_ms, kind)


def cause_of(failure: Failure) -> pb.FailureCause.ValueType:
    return _CAUSES.get(failure.error_kind, pb.FAILURE_CAUSE_HANDLER)
