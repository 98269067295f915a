"""Runs attempts in this process: coroutines as tasks, and plain functions in threads."""

import asyncio
import logging
import traceback
from collections.abc import Callable
from typing import Any, Protocol

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.core.attempts import timed_out
from dagwire_server.core.commands import AttemptEnded, Failure, Launch, Report
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.limits import METADATA_BYTES, THREADS_PER_SLOT, Limits
from dagwire_server.masking import Secrets
from dagwire_server.nodes.registry import Registry
from dagwire_server.runtime.context import LocalContext
from dagwire_server.runtime.threads import HandlerThreads
from dagwire_server.telemetry.propagation import make_current
from dagwire_server.values import (
    InvalidValueError,
    ValueTooLargeError,
    decode,
    encode_checked,
)

logger = logging.getLogger(__name__)

_UNWIND_SECONDS = 1


class Execution(Protocol):
    def abort(self) -> None:
        """Stop the attempt. It reports nothing more."""


class Executor(Protocol):
    def launch(self, run_id: str, launch: Launch, report: Callable[[Report], None]) -> Execution:
        """Start an attempt. Unless it is aborted, its last report is an AttemptEnded."""


class LocalExecutor:
    def __init__(self, registry: Registry, secrets: Secrets, limits: Limits) -> None:
        self.registry = registry
        self.secrets = secrets
        self.limits = limits
        self.threads = HandlerThreads(THREADS_PER_SLOT * limits.running_nodes)
        self.tasks: set[asyncio.Task[None]] = set()
        """Those of aborted attempts too, until they have unwound."""

    def launch(
        self,
        run_id: str,
        launch: Launch,
        report: Callable[[Report], None],
        call: Callable[[NodeContext], Any] | None = None,
    ) -> Execution:
        """`call` stands in for the type's handler, which it must resemble."""
        return _LocalExecution(self, run_id, launch, report, call)


class _LocalExecution:
    """Whatever the handler does, it reports one ending, or none if it is aborted."""

    def __init__(
        self,
        executor: LocalExecutor,
        run_id: str,
        launch: Launch,
        report: Callable[[Report], None],
        call: Callable[[NodeContext], Any] | None,
    ) -> None:
        self._executor = executor
        self._launch = launch
        self._report = report
        self._context = LocalContext(run_id, launch, report, executor.secrets, executor.limits)
        self._timer: asyncio.TimerHandle | None = None
        self._handler = executor.registry.handlers[launch.type]
        self._task = self._context.loop.create_task(self._run(call or self._handler.call))
        executor.tasks.add(self._task)

    def abort(self) -> None:
        self._close()
        self._context.cancelled = True
        self._task.cancel()
        self._task.add_done_callback(self._executor.tasks.discard)

    async def _run(self, call: Callable[[NodeContext], Any]) -> None:
        context, handler, output, failure = self._context, self._handler, None, None
        if timeout_ms := self._launch.timeout_ms:
            self._timer = self._context.loop.call_later(timeout_ms / 1000, self._time_out)
        try:
            if context.traceparent:
                make_current(context.traceparent)
            context.params = decode(self._launch.params_json)
            if handler.blocking:
                output = await self._executor.threads.run(handler.name, call, context)
            else:
                output = await call(context)
        except NodeError as error:
            output = error.output
            failure = Failure(error.reason, str(error), error.retryable, error.retry_after * 1000)
        except BaseException as error:  # Not even sys.exit() in a handler may stop the server.
            if not context.cancelled:
                where = {"run_id": context.run_id, "node_id": context.node_id}
                logger.warning("a handler raised", exc_info=error, extra=where)
            failure = Failure("FAILED", _describe(error))
        self._executor.tasks.discard(self._task)
        self._end(output, failure)

    def _time_out(self) -> None:
        """The handler has a moment to unwind: to leave an output, and not to overlap its retry."""
        self._context.cancelled = True
        self._timer = self._context.loop.call_later(_UNWIND_SECONDS, self._give_up)
        if not self._handler.blocking:
            self._task.cancel()

    def _give_up(self) -> None:
        self._end(None, None)
        self._task.cancel()

    def _close(self) -> None:
        self._context.closed = True
        if self._timer:
            self._timer.cancel()

    def _end(self, output: Any, failure: Failure | None) -> None:
        context, executor = self._context, self._executor
        if context.closed:
            return
        context.end_streams()
        self._close()
        if context.cancelled:
            failure = timed_out(self._launch.timeout_ms)
        kind = executor.registry.catalogue[self._launch.type]
        self._report(ending_of(context, kind, executor.limits, output, failure))


def ending_of(
    context: NodeContext,
    kind: TypeInfo | None,
    limits: Limits,
    output: Any,
    failure: Failure | None,
) -> AttemptEnded:
    """What a handler left, once it has been held to the limits and to its type's schema."""
    output_json = metadata_json = b""
    try:
        if output is not None or not failure:
            output_json = encode_checked(output, "the output", limits)
        if context.metadata:
            metadata_json = _encode_metadata(context.metadata, limits)
        if kind and not failure:
            failure = _schema_failure(kind, output_json)
    except Exception as error:  # Writing a value can run its own code.
        if not isinstance(error, InvalidValueError):
            error = InvalidValueError(f"the output cannot be written: {_describe(error)}")
        failure = failure or Failure(error.reason, str(error), retryable=False)
    return AttemptEnded(context.node_id, context.attempt, output_json, metadata_json, failure)


def _schema_failure(kind: TypeInfo, output_json: bytes) -> Failure | None:
    if kind.checks_output and (check := kind.output_check):
        for mismatch in check.mismatches(decode(output_json)):
            return Failure("INVALID_OUTPUT", mismatch.describe("output"))
    return None


def _encode_metadata(metadata: Any, limits: Limits) -> bytes:
    if not isinstance(metadata, dict):
        raise InvalidValueError("the metadata must be an object")
    text = encode_checked(metadata, "the metadata", limits)
    if len(text) > METADATA_BYTES:
        raise ValueTooLargeError(
            f"the size of the metadata is {len(text):,}, over the limit of {METADATA_BYTES:,}"
        )
    return text


def _describe(error: BaseException) -> str:
    """Even if the error's own `__str__` raises."""
    return traceback.format_exception_only(error)[0].strip()
