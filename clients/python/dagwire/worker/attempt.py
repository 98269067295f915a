"""Runs one assignment on the executor, and turns its reports into the protocol's messages."""

import operator
from collections.abc import Callable

from dagwire.execution.executor import Execution, LocalExecutor
from dagwire.execution.failures import CAUSES
from dagwire.execution.limits import CHUNK_CHARS
from dagwire.execution.reports import (
    AttemptEnded,
    AttemptProgressed,
    AttemptSpent,
    AttemptStopped,
    AttemptStreamed,
    Failure,
    Job,
    Report,
    Usage,
)
from dagwire.execution.values import quote, shorten
from dagwire.v1 import events_pb2
from dagwire.v1 import worker_pb2 as pb

CANCELLED = Failure("CANCELLED", "the server cancelled the attempt")

Emit = Callable[[pb.Update | pb.Result], object]


class Attempt:
    """Emits one Result, once the executor has ended the attempt and the handler has returned.

    After a cancel or a timeout the two can be far apart, and the server must not refill a slot
    that is still in use.
    """

    def __init__(self, assignment: pb.Assignment, emit: Emit) -> None:
        self._id = assignment.id
        self._assignment = assignment
        self._emit = emit
        self._usage = Usage()
        self._execution: Execution | None = None
        self._ending: AttemptEnded | None = None

    def start(self, executor: LocalExecutor) -> None:
        launch = _job_of(self._assignment)
        if launch.type in executor.registry.handlers:
            self._execution = executor.launch(self._id.run_id, launch, self._receive)
        else:
            message = f"the worker does not serve {quote(launch.type)}"
            self._receive(self._failed(Failure("NOT_ALLOWED", message)))

    def stop(self, why: Failure) -> None:
        if self._execution and not self._ending:
            self._ending = self._failed(why)
            self._execution.abort()

    def _receive(self, report: Report) -> None:
        match report:
            case AttemptEnded(lingers=lingers):
                self._ending = report
                if not lingers:
                    self._conclude()
            case AttemptStopped():
                self._conclude()
            case AttemptStreamed(channel=channel, text=text):
                chunk = events_pb2.NodeOutput(channel=_sendable(channel), text=text)
                self._emit(pb.Update(id=self._id, output=chunk))
            case AttemptProgressed(fraction=fraction, message=message):
                progress = events_pb2.NodeProgress(fraction=fraction, message=_sendable(message))
                self._emit(pb.Update(id=self._id, progress=progress))
            case AttemptSpent(usage=usage) if any(usage):
                self._usage = Usage(*map(operator.add, self._usage, usage, strict=True))
                self._emit(pb.Update(id=self._id, usage=self._total()))

    def _failed(self, failure: Failure) -> AttemptEnded:
        return AttemptEnded(self._id.node_id, self._id.attempt, failure=failure)

    def _total(self) -> events_pb2.Usage | None:
        return events_pb2.Usage(**self._usage._asdict()) if any(self._usage) else None

    def _conclude(self) -> None:
        ending = self._ending
        assert ending
        self._execution = None  # It refers back to us, and would keep the values in memory.
        result = pb.Result(
            id=self._id,
            output_json=ending.output_json,
            metadata_json=ending.metadata_json,
            failure=write_failure(ending.failure) if ending.failure else None,
            usage=self._total(),
            inputs_unread=ending.inputs_unread,
            code_version=ending.code_version,
        )
        self._emit(result)


def _job_of(assignment: pb.Assignment) -> Job:
    return Job(
        node_id=assignment.id.node_id,
        attempt=assignment.id.attempt,
        type=assignment.type,
        params_json=assignment.params_json,
        inputs=lambda: {
            node_id: (left.output_json or b"null", left.metadata_json.decode())
            for node_id, left in assignment.inputs.items()
        },
        timeout_ms=assignment.timeout_ms,
        idempotent=assignment.idempotent,
        key=assignment.key,
        has_cost_budget=assignment.has_cost_budget,
        traceparent=assignment.traceparent,
        isolated=assignment.isolate,
    )


def write_failure(failure: Failure) -> pb.Failure:
    return pb.Failure(
        reason=_sendable(failure.reason),
        message=_sendable(failure.message),
        permanent=not failure.retryable,
        retry_after_ms=failure.retry_after_ms,
        cause=CAUSES.get(failure.error_kind, pb.FAILURE_CAUSE_HANDLER),
        traceback=failure.traceback,
    )


def _sendable(text: str) -> str:
    """A handler's text can be of any length, and need not be valid Unicode."""
    return shorten(text, CHUNK_CHARS)
