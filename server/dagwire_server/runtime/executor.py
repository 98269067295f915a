"""Runs attempts in this process: coroutines as tasks, and plain functions in threads."""

import asyncio
import concurrent.futures
import logging
import threading
from collections.abc import Callable
from typing import Any, Protocol

from dagwire.authoring import NodeContext, NodeDefinition, NodeError
from dagwire_server.core.attempts import timed_out
from dagwire_server.core.commands import AttemptEnded, Failure, Launch, Report
from dagwire_server.limits import METADATA_BYTES, Limits
from dagwire_server.masking import Secrets
from dagwire_server.nodes.registry import Registry
from dagwire_server.runtime.context import LocalContext
from dagwire_server.values import (
    InvalidValueError,
    ValueTooLargeError,
    decode,
    encode_checked,
    format_location,
)

logger = logging.getLogger(__name__)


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
        self.tasks: set[asyncio.Task[None]] = set()
        """Those of aborted attempts too, until they have unwound."""

    def launch(self, run_id: str, launch: Launch, report: Callable[[Report], None]) -> Execution:
        return _LocalExecution(self, run_id, launch, report)


class _LocalExecution:
    def __init__(
        self, executor: LocalExecutor, run_id: str, launch: Launch, report: Callable[[Report], None]
    ) -> None:
        self._executor = executor
        self._launch = launch
        self._report = report
        self._context = LocalContext(run_id, launch, report, executor.secrets, executor.limits)
        self._timer: asyncio.TimerHandle | None = None
        self._task = asyncio.create_task(self._run(executor.registry.handlers[launch.type]))
        executor.tasks.add(self._task)

    def abort(self) -> None:
        self._context.cancelled = True
        if self._timer:
            self._timer.cancel()
        self._task.cancel()
        self._task.add_done_callback(self._executor.tasks.discard)

    async def _run(self, handler: NodeDefinition) -> None:
        context, output, failure = self._context, None, None
        if timeout_ms := self._launch.timeout_ms:
            self._timer = asyncio.get_running_loop().call_later(timeout_ms / 1000, self._time_out)
        try:
            output = await (
                _in_thread(handler, context) if handler.blocking else handler.call(context)
            )
        except NodeError as error:
            output = error.output
            retry_after_ms = error.retry_after * 1000 if error.retry_after else 0
            failure = Failure(str(error.reason), str(error), error.retryable, retry_after_ms)
        except BaseException as error:  # Not even sys.exit() in a handler may stop the server.
            if not context.cancelled:
                where = {"run_id": context.run_id, "node_id": context.node_id}
                logger.warning("a handler raised", exc_info=error, extra=where)
            failure = Failure("FAILED", f"{type(error).__name__}: {error}".removesuffix(": "))
        if not context.cancelled:
            self._executor.tasks.discard(self._task)
            if self._timer:
                self._timer.cancel()
            self._end(output, failure)

    def _time_out(self) -> None:
        self.abort()
        self._end(None, timed_out(self._launch.timeout_ms))

    def _end(self, output: Any, failure: Failure | None) -> None:
        context, limits = self._context, self._executor.limits
        context.end_streams()
        output_json = metadata_json = b""
        try:
            if output is not None or not failure:
                output_json = encode_checked(output, "the output", limits)
            if context.metadata:
                metadata_json = _encode_metadata(context.metadata, limits)
        except InvalidValueError as error:
            failure = failure or Failure(error.reason, str(error), retryable=False)
        failure = failure or self._schema_failure(output_json)
        self._report(
            AttemptEnded(context.node_id, context.attempt, output_json, metadata_json, failure)
        )

    def _schema_failure(self, output_json: bytes) -> Failure | None:
        if check := self._executor.registry.catalogue[self._launch.type].output_check:
            for mismatch in check.mismatches(decode(output_json)):
                where = format_location(("output", *mismatch.location))
                return Failure("INVALID_OUTPUT", f"{where}: {mismatch.message}")
        return None


def _encode_metadata(metadata: Any, limits: Limits) -> bytes:
    if not isinstance(metadata, dict):
        raise InvalidValueError("the metadata must be a dict")
    text = encode_checked(metadata, "the metadata", limits)
    if len(text) > METADATA_BYTES:
        raise ValueTooLargeError(
            f"the size of the metadata is {len(text):,}, over the limit of {METADATA_BYTES:,}"
        )
    return text


async def _in_thread(handler: NodeDefinition, context: NodeContext) -> Any:
    """A thread of its own: in a pool, a stuck handler would hold up others, and the exit."""
    done: concurrent.futures.Future[tuple[Any, BaseException | None]] = concurrent.futures.Future()
    done.set_running_or_notify_cancel()

    def work() -> None:
        # An error travels as a result, since asyncio's futures refuse or rewrite some.
        try:
            done.set_result((handler.call(context), None))
        except BaseException as error:
            done.set_result((None, error))

    threading.Thread(target=work, name=f"node-{handler.name}", daemon=True).start()
    output, error = await asyncio.wrap_future(done)
    if error:
        raise error
    return output
