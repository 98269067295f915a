"""One assignment, run by the server's own executor, and told in the protocol's messages."""

import asyncio
import operator
from collections.abc import Callable
from typing import Any

from dagwire.authoring import NodeContext, NodeError
from dagwire.v1 import events_pb2
from dagwire.v1 import worker_pb2 as pb
from dagwire_server.core.commands import (
    AttemptEnded,
    AttemptProgressed,
    AttemptSpent,
    AttemptStreamed,
    Failure,
    Launch,
    Report,
)
from dagwire_server.core.records import Usage
from dagwire_server.graph.params import params_problems
from dagwire_server.limits import CHUNK_CHARS
from dagwire_server.runtime.executor import Execution, LocalExecutor
from dagwire_server.values import quote, shorten

CANCELLED = Failure("CANCELLED", "the server cancelled the attempt")

Tell = Callable[[pb.Update | pb.Result], object]


class Attempt:
    """Tells one Result, once the executor has ended the attempt and the handler has returned.

    After a cancel or a timeout the two can be far apart, and the server must not refill a place
    that is still in use.
    """

    def __init__(self, assignment: pb.Assignment, tell: Tell) -> None:
        self._id = assignment.id
        self._assignment = assignment
        self._tell = tell
        self._usage = Usage()
        self._execution: Execution | None = None
        self._in_handler = False
        self._ending: AttemptEnded | None = None
        self._is_told = False

    def start(self, executor: LocalExecutor) -> None:
        launch, registry = _launch(self._assignment), executor.registry
        if (handler := registry.handlers.get(launch.type)) is None:
            self._fail(Failure("NOT_ALLOWED", f"the worker does not serve {quote(launch.type)}"))
            return
        self._loop = asyncio.get_running_loop()
        self._call, self._kind = handler.call, registry.catalogue[launch.type]
        watched = self._call_blocking if handler.blocking else self._await
        self._execution = executor.launch(self._id.run_id, launch, self._hear, watched)

    def stop(self, why: Failure) -> None:
        if self._execution and not self._ending:
            self._execution.abort()
            self._fail(why)

    async def _await(self, context: NodeContext) -> Any:
        try:
            self._enter(context)
            return await self._call(context)
        finally:
            self._leave()

    def _call_blocking(self, context: NodeContext) -> Any:
        try:
            self._enter(context)
            return self._call(context)
        finally:
            # In this order: either the loop sees that we have left, or we see that it waits for us.
            self._in_handler = False
            if context.cancelled:
                self._loop.call_soon_threadsafe(self._leave)

    def _enter(self, context: NodeContext) -> None:
        self._in_handler = True
        if context.cancelled:  # Before its thread began, so its place may already be another's.
            raise NodeError(CANCELLED.message)
        # The server knows nothing of this worker's policy, and may hold another worker's schema.
        for problem in params_problems(self._kind, context.params):
            raise NodeError(str(problem), reason=problem.reason, retryable=False)

    def _leave(self) -> None:
        self._in_handler = False
        self._conclude()

    def _hear(self, report: Report) -> None:
        match report:
            case AttemptEnded():
                self._ending = report
                self._conclude()
            case AttemptStreamed(channel=channel, text=text):
                chunk = events_pb2.NodeOutput(channel=_sendable(channel), text=text)
                self._tell(pb.Update(id=self._id, output=chunk))
            case AttemptProgressed(fraction=fraction, message=message):
                progress = events_pb2.NodeProgress(fraction=fraction, message=_sendable(message))
                self._tell(pb.Update(id=self._id, progress=progress))
            case AttemptSpent(usage=usage):
                self._usage = Usage(*map(operator.add, self._usage, usage))

    def _fail(self, failure: Failure) -> None:
        self._hear(AttemptEnded(self._id.node_id, self._id.attempt, failure=failure))

    def _conclude(self) -> None:
        if (ending := self._ending) and not (self._in_handler or self._is_told):
            self._is_told = True
            self._execution = None  # It refers back to us, and would keep the values in memory.
            self._tell(self._result(ending))

    def _result(self, ending: AttemptEnded) -> pb.Result:
        return pb.Result(
            id=self._id,
            output_json=ending.output_json,
            metadata_json=ending.metadata_json,
            failure=_failure(ending.failure) if ending.failure else None,
            usage=events_pb2.Usage(**self._usage._asdict()) if any(self._usage) else None,
        )


def _launch(assignment: pb.Assignment) -> Launch:
    return Launch(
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
        caching=None,
        traceparent=assignment.traceparent,
    )


def _failure(failure: Failure) -> pb.Failure:
    return pb.Failure(
        reason=_sendable(failure.reason),
        message=_sendable(failure.message),
        permanent=not failure.retryable,
        retry_after_ms=failure.retry_after_ms,
    )


def _sendable(text: str) -> str:
    """A handler's text can be of any length, and need not be valid Unicode."""
    return shorten(text, CHUNK_CHARS)
