"""An attempt that a worker runs, as its run's owner sees it. Nothing that it says is trusted."""

import asyncio
import math
from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from dagwire.authoring import NodeError
from dagwire.execution.context import LocalContext
from dagwire.execution.executor import ending_of, ignore
from dagwire.execution.reports import (
    AttemptEnded,
    AttemptStopped,
    ErrorKind,
    Failure,
    Report,
    Usage,
    interrupted,
    timed_out,
)
from dagwire.v1 import events_pb2
from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base.limits import ID_CHARS, Limits, over_limit
from dagwire_server.base.values import InvalidValueError, ValueTooLargeError, decode
from dagwire_server.core.commands import Launch
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.runtime.workers.failures import read_failure
from dagwire_server.runtime.workers.messages import AttemptKey, AttemptOwner, WorkerLink

_TRANSIT_MS = 1000
"""A worker times its handler from the real start, so its own timeout is heard this much later."""
_ROUNDING = 1e-13
_NEVER_RAN = Failure(
    "NOT_STARTED", "the worker never got the attempt", error_kind=ErrorKind.NOT_STARTED
)


class Leases(AttemptOwner, Protocol):
    """What an attempt needs of `WorkerLeases`."""

    catalogue: Catalogue
    limits: Limits

    def add_attempt(self, key: AttemptKey, attempt: RemoteAttempt) -> None: ...

    def remove_attempt(self, worker_id: str, key: AttemptKey) -> None: ...

    def awaited(self, worker_id: str, key: AttemptKey) -> RemoteAttempt | None: ...

    def claim(self, worker_id: str, *keys: AttemptKey) -> None: ...

    def locate(self, worker_id: str) -> WorkerLink | None: ...

    def code_version(self, worker_id: str, name: str) -> str: ...

    def shared_capacity(self, name: str) -> int: ...


class RemoteAttempt:
    """It holds its slot on the worker until it ends, and is awaited until its handler is gone."""

    def __init__(self, leases: Leases, worker_id: str, reserved_at: WorkerLink | None) -> None:
        """`reserved_at` is the stream that has a slot for it, or None if it is adopted."""
        self.worker_id = worker_id
        self.key: AttemptKey | None = None
        self.is_unwanted = False
        """Its end is committed, so a handler that still runs is to be cancelled."""
        self._leases = leases
        self._reserved_at = reserved_at
        self._timer: asyncio.TimerHandle | None = None
        self._used_result = False
        self._is_stopping = False

    def launch(
        self, run_id: str, launch: Launch, report: Callable[[Report], None]
    ) -> RemoteAttempt:
        link, self._reserved_at = self._reserved_at, None
        assert link
        key = self.watch(run_id, launch, report, 0)
        link.assign(self._leases, key, _assignment(key, launch))
        return self

    def watch(
        self, run_id: str, launch: Launch, report: Callable[[Report], None], elapsed_ms: float
    ) -> AttemptKey:
        leases = self._leases
        self.key = AttemptKey(run_id, launch.node_id, launch.attempt, launch.sequence)
        self._launch, self._spent = launch, launch.spent
        self._context = LocalContext(run_id, launch, report, leases.limits)
        leases.add_attempt(self.key, self)
        if launch.timeout_ms:
            # An attempt that is adopted late may have ended in time, and needs a while to say so.
            # An isolated one may first have to wait for its plugins to load.
            least_ms = leases.limits.worker_lease_ms if elapsed_ms or launch.isolated else 0
            left_ms = max(launch.timeout_ms - elapsed_ms, least_ms) + _TRANSIT_MS
            unwind = kind.unwind_seconds if (kind := leases.catalogue.get(launch.type)) else 0
            self._time_out_in(left_ms / 1000 + unwind)
        return self.key

    def abort(self) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            self._close()
            if not self._is_awaited:
                self._context.loop.call_soon(self._report_stopped)

    def detach(self) -> None:
        if self.key:
            self._context.report = ignore
            self._close()
            self._stop_waiting()

    def release(self) -> None:
        if self._reserved_at:
            self._reserved_at.release(self._leases, 1)

    def settle(self, *, refused: bool) -> None:
        if self.key and self._is_awaited:
            self.is_unwanted = True
            self._leases.claim(self.worker_id, self.key)
        elif self.key and (link := self._leases.locate(self.worker_id)):
            link.settle(self.key, refused=refused or not self._used_result)

    def hear(self, update: pb.Update) -> None:
        try:
            if update.HasField("output"):
                self._context.stream(update.output.text, update.output.channel)
            elif update.HasField("progress"):
                progress = update.progress
                fraction = progress.fraction if progress.HasField("fraction") else None
                self._context.progress(fraction, progress.message)
            elif update.HasField("usage"):
                self._spend_up_to(update.usage)
        except NodeError as error:
            self._give_up(Failure(error.reason, error.message, retryable=False))
        except ValueError as error:
            self._give_up(Failure(InvalidValueError.reason, str(error), retryable=False))

    def finish(self, result: pb.Result | None) -> None:
        if result is None:
            self._end(_NEVER_RAN)
            return
        context, limits, output = self._context, self._leases.limits, None
        failure = read_failure(result.failure) if result.HasField("failure") else None
        try:
            if result.HasField("usage"):
                self._spend_up_to(result.usage)
            if not self._is_stopping:
                output = _read(result.output_json, "the output", limits)
                if metadata := result.metadata_json:
                    context.metadata = _read(metadata, "the metadata", limits)
        except ValueError as error:
            reason = getattr(error, "reason", InvalidValueError.reason)
            failure = failure or Failure(reason, str(error), retryable=False)
        if self._is_stopping:
            self._end(failure)
            return
        self._used_result = True
        self._stop_waiting()
        ending = self._ending(output, failure)
        ending.inputs_unread = result.inputs_unread
        announced = self._leases.code_version(self.worker_id, self._launch.type)
        ending.code_version = result.code_version[:ID_CHARS] or announced
        context.report(ending)

    def lose(self, message: str, *, worker_isolates: bool) -> None:
        """Its worker's lease has ended. An attempt in a process of its own is not to blame."""
        is_blameless = worker_isolates and self._launch.isolated
        kind = ErrorKind.INTERRUPTED if is_blameless else ErrorKind.WORKER_LOST
        self._end(interrupted(message, kind))

    @property
    def _is_awaited(self) -> bool:
        return self.key is not None and self._leases.awaited(self.worker_id, self.key) is self

    def _spend_up_to(self, total: events_pb2.Usage) -> None:
        counted = self._spent
        growth = Usage(
            max(total.input_tokens - counted.input_tokens, 0),
            max(total.output_tokens - counted.output_tokens, 0),
            0 if _is_covered(total.cost, counted.cost) else total.cost - counted.cost,
        )
        if any(growth):
            self._context.spend(*growth)
            self._spent = counted.plus(events_pb2.Usage(**growth._asdict()))

    def _time_out_in(self, seconds: float) -> None:
        loop = self._context.loop
        self._timer = loop.call_later(seconds, self._time_out, loop.time() + seconds)

    def _time_out(self, due: float) -> None:
        """After the loop has stood still, a result that came in time may have yet to be read."""
        if self._context.loop.time() > due + _TRANSIT_MS / 1000:
            self._time_out_in(_TRANSIT_MS / 1000)
        else:
            self._give_up(timed_out(self._launch.timeout_ms))

    def _give_up(self, failure: Failure) -> None:
        """End the attempt although its handler still runs."""
        if not self._is_stopping:
            self._is_stopping = True
            ending = self._ending(None, failure)
            ending.lingers = True
            self._context.report(ending)

    def _end(self, failure: Failure | None) -> None:
        """The handler is gone, and has left no result that can be used."""
        self._stop_waiting()
        if self._is_stopping:
            self._context.loop.call_soon(self._report_stopped)
        else:
            self._context.report(self._ending(None, failure))

    def _report_stopped(self) -> None:
        if self.is_unwanted:  # The cancel may have been lost, and the result is then still held.
            self.settle(refused=True)
        self._context.report(AttemptStopped(self._launch.node_id, self._launch.attempt))

    def _stop_waiting(self) -> None:
        if self.key and self._is_awaited:
            self._leases.remove_attempt(self.worker_id, self.key)

    def _close(self) -> None:
        self._context.closed = True
        if self._timer:
            self._timer.cancel()

    def _ending(self, output: Any, failure: Failure | None) -> AttemptEnded:
        self._context.end_streams()
        self._close()
        kind = self._leases.catalogue.get(self._launch.type)
        return ending_of(self._context, kind, self._leases.limits, output, failure)


def _is_covered(cost: float, counted: float) -> bool:
    """An older total adds nothing, nor does rounding. A senseless one is left to be refused."""
    return 0 <= cost <= counted or math.isclose(cost, counted, rel_tol=_ROUNDING)


def _assignment(key: AttemptKey, launch: Launch) -> pb.Assignment:
    assignment = pb.Assignment(type=launch.type, params_json=launch.params_json, key=launch.key)
    key.write(assignment.id)
    # Setting a field takes time even if it is to its default.
    for name in ("timeout_ms", "idempotent", "has_cost_budget", "traceparent"):
        if value := getattr(launch, name):
            setattr(assignment, name, value)
    if launch.isolated:
        assignment.isolate = True
    for node_id, (output, metadata) in launch.inputs().items():
        given = assignment.inputs[node_id]
        given.output_json = output.encode() if isinstance(output, str) else output
        if metadata:
            given.metadata_json = metadata.encode()
    return assignment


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
