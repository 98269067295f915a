"""Runs attempts in this process: coroutines as tasks, and plain functions in threads."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from dagwire.authoring import NodeContext, NodeError
from dagwire.execution.context import LocalContext
from dagwire.execution.failures import describe_error, handler_traceback, without_messages
from dagwire.execution.files.store import FileStore
from dagwire.execution.limits import METADATA_BYTES, THREADS_PER_SLOT, AttemptLimits
from dagwire.execution.registry import HandlerType, Registry
from dagwire.execution.reports import AttemptEnded, AttemptStopped, Failure, Job, Report, timed_out
from dagwire.execution.threads import HandlerThreads
from dagwire.execution.tracing import make_current
from dagwire.execution.values import (
    InvalidValueError,
    ValueTooLargeError,
    decode,
    encode_checked,
)

logger = logging.getLogger(__name__)


class Execution(Protocol):
    def abort(self) -> None:
        """Stop the attempt. It then reports only what it spends, and one AttemptStopped once its
        handler is gone, which is never during this call.
        """

    def detach(self) -> None:
        """Report nothing more. A handler in this server is stopped, and a worker's goes on."""


class LocalExecutor:
    def __init__(
        self,
        registry: Registry,
        limits: AttemptLimits,
        files: FileStore | None = None,
        committed: Callable[[str], Awaitable[object]] | None = None,
        turn_of: Callable[[str, Job], Awaitable[None] | None] | None = None,
        *,
        logs_messages: bool = True,
    ) -> None:
        """`committed` waits until all that a run's attempts have reported so far is stored.
        `turn_of` gives what an attempt must await before its handler is called, if anything.

        A process that cannot mask secrets turns `logs_messages` off.
        """
        self.committed = committed
        self.turn_of = turn_of
        self._logs_messages = logs_messages
        self.registry = registry
        self.files = files
        self.limits = limits
        self.threads = HandlerThreads(THREADS_PER_SLOT * limits.running_nodes)
        self.tasks: set[asyncio.Task[None]] = set()
        """Those of aborted attempts too, until they have unwound."""

    def launch(self, run_id: str, launch: Job, report: Callable[[Report], None]) -> Execution:
        return _LocalExecution(self, run_id, launch, report)

    def log_raised(self, error: BaseException, context: NodeContext) -> None:
        where = {"run_id": context.run_id, "node_id": context.node_id}
        if self._logs_messages:
            logger.warning("a handler raised", exc_info=error, extra=where)
        elif logger.isEnabledFor(logging.WARNING):
            extra = where | {"exception": (frames := without_messages(error))}
            record = logger.makeRecord(
                logger.name, logging.WARNING, __file__, 0, "a handler raised", (), None, extra=extra
            )
            record.exc_text = frames  # A plain formatter shows no extra fields.
            logger.handle(record)


class _LocalExecution:
    """Its task lasts as long as its handler does, in a thread too."""

    def __init__(
        self, executor: LocalExecutor, run_id: str, launch: Job, report: Callable[[Report], None]
    ) -> None:
        self._executor = executor
        self._launch = launch
        self._context = LocalContext(
            run_id, launch, report, executor.limits, executor.files, executor.committed
        )
        self._timer: asyncio.TimerHandle | None = None
        self._is_stopping = False
        self._handler = executor.registry.handlers[launch.type]
        self._kind = executor.registry.catalogue[launch.type]
        self._task = self._context.loop.create_task(self._run())
        executor.tasks.add(self._task)

    def abort(self) -> None:
        if self._is_stopping:
            return
        self._is_stopping = True
        self._close()
        self._interrupt()
        self._task.add_done_callback(self._report_stopped)

    def detach(self) -> None:
        self._context.report = ignore
        self.abort()

    async def _run(self) -> None:
        context, handler, output, failure = self._context, self._handler, None, None
        if (turn_of := self._executor.turn_of) and (turn := turn_of(context.run_id, self._launch)):
            await turn
        if context.closed:
            return
        if timeout_ms := self._launch.timeout_ms:
            self._timer = self._context.loop.call_later(timeout_ms / 1000, self._time_out)
        try:
            if context.traceparent:
                make_current(context.traceparent)
            context.params = decode(self._launch.params_json)
            if handler.blocking:
                output, raised = await self._executor.threads.run(
                    handler.name, handler.call, context
                )
                if raised:
                    raise raised
            else:
                output = await handler.call(context)
        except NodeError as error:
            output = error.output
            failure = Failure(error.reason, str(error), error.retryable, error.retry_after * 1000)
            if not self._kind.is_builtin:  # A built-in type's message says all that is of use.
                failure.traceback = handler_traceback(error)
        except BaseException as error:  # Not even sys.exit() in a handler may stop the process.
            if not context.cancelled:
                self._executor.log_raised(error, context)
            failure = Failure("FAILED", describe_error(error), traceback=handler_traceback(error))
        if context.reported_from_thread:
            # A finished thread's future can be awaited without the loop running what it queued.
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(0)
        self._executor.tasks.discard(self._task)
        if not context.closed:
            context.report(self._ending(output, failure))

    def _interrupt(self) -> None:
        self._context.cancelled = True
        if not self._handler.blocking:
            self._task.cancel()

    def _time_out(self) -> None:
        """The handler has a moment to unwind: to leave an output, and not to overlap its retry."""
        self._timer = self._context.loop.call_later(self._kind.unwind_seconds, self._give_up)
        self._interrupt()

    def _give_up(self) -> None:
        self._context.metadata = {}  # The handler may still be writing it.
        ending = self._ending(None, None)
        ending.lingers = True
        self.abort()
        self._context.report(ending)

    def _report_stopped(self, task: asyncio.Task[None]) -> None:
        self._executor.tasks.discard(task)
        self._context.report(AttemptStopped(self._launch.node_id, self._launch.attempt))

    def _close(self) -> None:
        self._context.closed = True
        if self._timer:
            self._timer.cancel()

    def _ending(self, output: Any, failure: Failure | None) -> AttemptEnded:
        context = self._context
        context.end_streams()
        self._close()
        if context.cancelled:
            failure = timed_out(self._launch.timeout_ms)
        ending = ending_of(context, self._kind, self._executor.limits, output, failure)
        ending.inputs_unread = context.inputs_unread
        return ending


def ignore(_report: Report) -> None:
    """Where the reports of a detached attempt go."""


def ending_of(
    context: NodeContext,
    kind: HandlerType | None,
    limits: AttemptLimits,
    output: Any,
    failure: Failure | None,
) -> AttemptEnded:
    """What a handler left, once it has been held to the limits and to its type's schema."""
    output_json = metadata_json = b""
    try:
        if output is not None:
            output_json = encode_checked(output, "the output", limits)
        elif not failure:
            output_json = b"null"
        if context.metadata:
            metadata_json = _encode_metadata(context.metadata, limits)
        if kind and kind.checks_output and not failure:
            failure = _schema_failure(kind, output_json)
    except Exception as error:  # Writing a value can run its own code.
        if not isinstance(error, InvalidValueError):
            error = InvalidValueError(f"the output cannot be written: {describe_error(error)}")
        failure = failure or Failure(error.reason, str(error), retryable=False)
    return AttemptEnded(context.node_id, context.attempt, output_json, metadata_json, failure)


def _schema_failure(kind: HandlerType, output_json: bytes) -> Failure | None:
    if check := kind.output_check:
        for mismatch in check.mismatches(decode(output_json)):
            return Failure("INVALID_OUTPUT", mismatch.describe("output"))
    return None


def _encode_metadata(metadata: Any, limits: AttemptLimits) -> bytes:
    if not isinstance(metadata, dict):
        raise InvalidValueError("the metadata must be an object")
    text = encode_checked(metadata, "the metadata", limits)
    if len(text) > METADATA_BYTES:
        raise ValueTooLargeError(
            f"the size of the metadata is {len(text):,}, over the limit of {METADATA_BYTES:,}"
        )
    return text
