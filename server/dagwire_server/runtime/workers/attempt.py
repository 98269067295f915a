"""An attempt that a worker runs, as its run's owner sees it. Nothing that it says is trusted."""

import asyncio
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from dagwire.authoring import NodeError
from dagwire.v1 import worker_pb2 as pb
from dagwire_server.core.attempts import timed_out
from dagwire_server.core.commands import AttemptEnded, Failure, Launch, Report
from dagwire_server.core.records import ErrorKind
from dagwire_server.limits import Limits, over_limit
from dagwire_server.runtime.context import LocalContext
from dagwire_server.runtime.executor import ending_of
from dagwire_server.runtime.workers.messages import Assign, AttemptKey, GiveBack, Settle, Stream
from dagwire_server.values import InvalidValueError, ValueTooLargeError, decode

if TYPE_CHECKING:
    from dagwire_server.runtime.workers.fleet import Fleet

_TIMEOUT_GRACE_MS = 2000
"""A worker times its handler from the real start, and may leave an output. It gets this long to."""
_NEVER_RAN = Failure(
    "NOT_STARTED", "the worker never got the attempt", error_kind=ErrorKind.NOT_STARTED
)


class RemoteAttempt:
    """It is its own seat, and its own execution."""

    def __init__(self, fleet: "Fleet", worker_id: str, loan: tuple[int, Stream] | None) -> None:
        """`loan` says who has lent its place: a replica's address, and the stream there."""
        self.worker_id = worker_id
        self.key: AttemptKey | None = None
        self._fleet = fleet
        self._loan = loan
        self._awaited: dict[AttemptKey, RemoteAttempt] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._used_result = False

    def launch(
        self, run_id: str, launch: Launch, report: Callable[[Report], None]
    ) -> "RemoteAttempt":
        assert self._loan
        key, (address, stream), self._loan = self.watch(run_id, launch, report, 0), self._loan, None
        self._fleet.post.send(address, Assign(stream, key, _assignment(key, launch)))
        return self

    def watch(
        self, run_id: str, launch: Launch, report: Callable[[Report], None], elapsed_ms: float
    ) -> AttemptKey:
        fleet = self._fleet
        self.key = AttemptKey(run_id, launch.node_id, launch.attempt, launch.sequence)
        self._launch, self._report = launch, report
        self._context = LocalContext(run_id, launch, report, fleet.secrets, fleet.limits)
        self._awaited = fleet.attempts_of(self.worker_id)
        self._awaited[self.key] = self
        if launch.timeout_ms:
            # One that is adopted late may have ended in time, and needs a while to say so.
            least_ms = fleet.limits.worker_lease_ms if elapsed_ms else 0
            left_ms = max(launch.timeout_ms - elapsed_ms, least_ms) + _TIMEOUT_GRACE_MS
            self._timer = asyncio.get_running_loop().call_later(
                left_ms / 1000, self.fail, timed_out(launch.timeout_ms)
            )
        return self.key

    def abort(self) -> None:
        self._context.closed = True

    def vacate(self) -> None:
        if self._loan:
            address, stream = self._loan
            self._fleet.post.send(address, GiveBack(stream, 1))
        self._stop_waiting()

    def settle(self, *, refused: bool) -> None:
        if self.key and (found := self._fleet.locate(self.worker_id)):
            refused = refused or not self._used_result
            self._fleet.post.send(found[0], Settle(self.worker_id, self.key, refused))

    def hear(self, update: pb.Update) -> None:
        try:
            if update.HasField("output"):
                self._context.stream(update.output.text, update.output.channel or "output")
            elif update.HasField("progress"):
                progress = update.progress
                fraction = progress.fraction if progress.HasField("fraction") else None
                self._context.progress(fraction, progress.message)
        except NodeError as error:
            self.fail(Failure(error.reason, error.message, retryable=False))
        except ValueError as error:
            self.fail(Failure(InvalidValueError.reason, str(error), retryable=False))

    def finish(self, result: pb.Result | None) -> None:
        if result is None:
            self.fail(_NEVER_RAN)
            return
        self._used_result = True
        context, limits, output = self._context, self._fleet.limits, None
        failure = _failure(result.failure) if result.HasField("failure") else None
        try:
            if result.HasField("usage"):
                usage = result.usage
                context.spend(usage.input_tokens, usage.output_tokens, usage.cost)
            output = _read(result.output_json, "the output", limits)
            if metadata := result.metadata_json:
                context.metadata = _read(metadata, "the metadata", limits)
        except ValueError as error:
            reason = getattr(error, "reason", InvalidValueError.reason)
            failure = failure or Failure(reason, str(error), retryable=False)
        self._report(self._ending(output, failure))

    def fail(self, failure: Failure) -> None:
        self._report(self._ending(None, failure))

    def _stop_waiting(self) -> None:
        if self.key:
            self._awaited.pop(self.key, None)
        if self._timer:
            self._timer.cancel()

    def _ending(self, output: Any, failure: Failure | None) -> AttemptEnded:
        self._stop_waiting()  # Now, since a cache may hold the ending back for a while.
        self._context.end_streams()
        self._context.closed = True
        kind = self._fleet.catalogue.get(self._launch.type)
        return ending_of(self._context, kind, self._fleet.limits, output, failure)


def _assignment(key: AttemptKey, launch: Launch) -> pb.Assignment:
    assignment = pb.Assignment(type=launch.type, params_json=launch.params_json, key=launch.key)
    key.write(assignment.id)
    # Setting a field takes time even if it is to its default.
    for name in ("timeout_ms", "idempotent", "has_cost_budget", "traceparent"):
        if value := getattr(launch, name):
            setattr(assignment, name, value)
    for node_id, (output, metadata) in launch.inputs().items():
        given = assignment.inputs[node_id]
        given.output_json = output.encode() if isinstance(output, str) else output
        if metadata:
            given.metadata_json = metadata.encode()
    return assignment


def _failure(given: pb.Failure) -> Failure:
    reason = given.reason or "FAILED"
    wait_ms = max(given.retry_after_ms, 0) if math.isfinite(given.retry_after_ms) else 0
    kinds = {"TIMEOUT": ErrorKind.TIMED_OUT, "INTERRUPTED": ErrorKind.INTERRUPTED}
    kind = kinds.get(reason, ErrorKind.FAILED)
    return Failure(reason, given.message, not given.permanent, wait_ms, kind)


def _read(text: bytes, what: str, limits: Limits) -> Any:
    if len(text) > limits.value_bytes:
        size = f"the size of {what}", len(text), limits.value_bytes
        raise ValueTooLargeError(over_limit(*size, "value_bytes"))
    try:
        return decode(text) if text else None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidValueError(f"{what} from the worker is not JSON: {error}") from None
    except RecursionError:
        raise ValueTooLargeError(f"{what} is nested too deeply") from None
