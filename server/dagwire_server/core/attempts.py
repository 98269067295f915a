"""One node's attempts: how they start, how they end, and whether another follows."""

import zlib
from contextlib import suppress
from functools import cached_property

from dagwire.execution.reports import ErrorKind, Failure, Usage
from dagwire_server.base.limits import (
    DURATION_MS,
    FREE_RETRIES,
    FREE_WORKER_LOSSES,
    Limits,
)
from dagwire_server.base.values import InvalidValueError, Json, encode, encode_checked
from dagwire_server.core import approvals, spans
from dagwire_server.core.commands import Abort, Adopt, CacheQuery, Instruction, Launch, Suspect
from dagwire_server.core.inputs import Gather, InputReader
from dagwire_server.core.journal import Journal
from dagwire_server.core.lingering import Lingering
from dagwire_server.core.pacing import Pacing
from dagwire_server.core.records import Error, NodeState, Result, Wait, lineage
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import RUNNING
from dagwire_server.core.values import DECODED_FACTOR
from dagwire_server.core.waits import RULES, Context, Timers
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.catalogue import NOT_RESENT, TypeInfo
from dagwire_server.graph.params import params_problems
from dagwire_server.graph.plan import Plan, PlannedNode
from dagwire_server.graph.spec import RetrySpec, milliseconds

_DEFAULT_MAX_DELAY_MS = 10_000
_FREE_RETRY_MS = 10
_JITTER = 0.25
_INTERRUPTIONS = (ErrorKind.INTERRUPTED, ErrorKind.WORKER_LOST)


def _no_more_free_retries(node: NodeState, error: Error) -> str:
    if error.kind == ErrorKind.WORKER_LOST and node.worker_losses >= FREE_WORKER_LOSSES:
        return f"and so were {node.worker_losses} before it while they ran this node"
    if node.free_retries >= FREE_RETRIES:
        return f"after {node.free_retries} earlier interruptions"
    return ""


class _UnusableParamsError(Exception):
    def __init__(self, reason: str, message: str) -> None:
        self.failure = Failure(reason, message, retryable=False)


class Attempts:
    def __init__(
        self,
        plan: Plan,
        state: RunState,
        journal: Journal,
        scope: RunScope,
        limits: Limits,
        instructions: list[Instruction],
        lingering: Lingering,
    ) -> None:
        self.instructions = instructions
        self.launches = 0
        self.is_dry = state.spec.is_dry
        self._plan = plan
        self._state = state
        self._journal = journal
        self._scope = scope
        self._limits = limits
        self._lingering = lingering
        self.timers = Timers(state)
        self.pacing = Pacing(state, journal)
        self._inputs = InputReader(state, scope, limits)

    @property
    def context(self) -> Context:
        """It is not kept: the cycle would hold an unloaded run until the next collection."""
        return Context(self._state, self._journal, self._scope, self._notes, self._params)

    @cached_property
    def _notes(self) -> approvals.RetryNotes:
        return approvals.RetryNotes(self._state, self._scope)

    def keep_inputs(self) -> None:
        self._inputs.keep()

    def start(
        self,
        planned: PlannedNode,
        kind: TypeInfo,
        node: NodeState,
        worker_id: str,
        wait: Wait | None = None,
    ) -> None:
        """A pure node ends at once, a parent or a wait begins, and any other is launched.

        `wait` is that of a parent which a retry has left its children.
        """
        try:
            params = None if planned.child else self._params(planned)
        except _UnusableParamsError as error:
            self.fail(node, error.failure)
            return

        journal = self._journal
        if planned.grows and not (self.is_dry and self._is_stubbed(planned)):
            journal.started(node, True, wait)
        elif kind.evaluate and (self.is_dry or not kind.wait):
            journal.started(node, True)
            journal.completed(node, encode(kind.evaluate(params)))
        elif self.is_dry:
            journal.started(node, True)
            self._stub(planned, kind, node)
        elif kind.wait:
            RULES[kind.wait].begin(self.context, planned, node, params)
            self.timers.add(node)
        else:
            self._launch(planned, kind, node, params, worker_id)

    def reuse(self, node: NodeState, cached: Result) -> None:
        self._journal.started(node, True)
        self._journal.completed(node, cached.output, cached.metadata)

    def _launch(
        self, planned: PlannedNode, kind: TypeInfo, node: NodeState, params: Json, worker_id: str
    ) -> None:
        spec, state, secrets = planned.spec, self._state, self._scope.secrets
        try:
            inputs, input_bytes = (dict, 0) if kind.is_builtin else self._inputs.of(planned)
        except EvaluationError as error:
            self.fail(node, Failure(error.reason, str(error), retryable=False))
            return
        text = encode(kind.mask_params(params, secrets) if kind.mask_params else params)
        if not self.pacing.may_start(node, DECODED_FACTOR * (len(text) + input_bytes)):
            return
        if (idempotent := spec.idempotent) is None:
            idempotent = kind.idempotent or bool(kind.only_reads and kind.only_reads(params))
        self._journal.started(node, idempotent, None, worker_id)
        launch = Launch(
            node.id,
            node.attempts,
            spec.type,
            text,
            inputs,
            milliseconds(spec.timeout) if spec.timeout else 0,
            node.idempotent,
            self._scope.key(node.id),
            state.budget is not None and state.budget.cost is not None,
            spans.traceparent(state, node) if state.spec.trace else "",
            node.is_suspect and not kind.is_builtin,
        )
        launch.secrets = secrets
        if spec.cache:
            launch.caching = self._cache_query(planned, kind, params, inputs)
        if node.assigned:
            launch.sequence = node.assigned.sequence
        self.instructions.append(launch)
        self.launches += 1

    def cache_query(self, planned: PlannedNode, kind: TypeInfo) -> CacheQuery | None:
        """None if no earlier result will do."""
        try:
            params = self._params(planned)
            inputs = dict if kind.is_builtin else self._inputs.of(planned)[0]
            query = self._cache_query(planned, kind, params, inputs)
        except _UnusableParamsError, EvaluationError:
            return None
        return query if query and not query.refresh else None

    def _cache_query(
        self, planned: PlannedNode, kind: TypeInfo, params: Json, inputs: Gather
    ) -> CacheQuery | None:
        assert planned.spec.cache
        if kind.not_cached:
            return None
        above = [*lineage(self._plan.nodes, planned.id)]
        # A loop would otherwise get its first result back in every iteration.
        frames = (each.frame for each in above if each.frame)
        variant = [frame.names["iteration"] for frame in frames if frame.names.get("iteration")]
        if kind.cache_variant:
            variant.append(kind.cache_variant(params))
        return CacheQuery(
            type=kind.name,
            code_version=kind.code_version,
            params_json=encode(params),
            variant=str(variant),
            inputs=None if kind.is_builtin else inputs,
            ttl_ms=milliseconds(planned.spec.cache.ttl),
            refresh=any(self._state.nodes[each.id].generation for each in above),
            secrets=self._scope.secrets,
        )

    def _given_name(self, node_id: str) -> str | None:
        """Under which a dry run was given this node's output."""
        top, *rest = node_id.split("/")
        without_indexes = "/".join([top, *(step for step in rest if not step.isdecimal())])
        outputs = self._plan.spec.dry_outputs or {}
        return next((name for name in (node_id, without_indexes) if name in outputs), None)

    def _is_stubbed(self, parent: PlannedNode) -> bool:
        given = self._given_name(parent.id) is not None
        return parent.grows == "agent" or (parent.grows == "graph" and given)

    def _stub(self, planned: PlannedNode, kind: TypeInfo, node: NodeState) -> None:
        output = (self._plan.spec.dry_outputs or {}).get(self._given_name(node.id) or "")
        if kind.wait:
            RULES[kind.wait].stub(self.context, planned, node, output)
        else:
            self._journal.completed(node, encode(output))

    def conclude(self, node: NodeState, result: Result) -> None:
        """End a parent. Its children have had the retries."""
        if result.error:
            self._journal.failed(node, result.error, result.output, b"")
        else:
            self._journal.completed(node, result.output, failures=result.failures)

    def expire_wait(self, planned: PlannedNode, node: NodeState) -> None:
        assert node.wait
        try:
            failure = RULES[node.wait.kind].expire(self.context, planned, node)
        except _UnusableParamsError as error:
            failure = error.failure
        if failure:
            self.fail(node, failure)

    def fail(
        self, node: NodeState, failure: Failure, output: bytes = b"", metadata: bytes = b""
    ) -> None:
        planned = self._plan.nodes[node.id]
        retry, kind = planned.spec.retry, planned.type
        policy = retry if isinstance(retry, RetrySpec) else RetrySpec(retry or 0)
        error = Error(failure.reason, failure.message, failure.error_kind)
        left = Result(output, error, metadata=metadata)
        cut_off = error.kind in (*_INTERRUPTIONS, ErrorKind.TIMED_OUT, ErrorKind.CRASHED)
        may_retry = failure.retryable and node.retries_used < policy.count
        never_resent = may_retry and cut_off and self._never_resent(node)
        if kind and not kind.is_builtin and node.may_have_caused(error):
            is_proven = error.kind == ErrorKind.CRASHED
            self.instructions.append(Suspect(node.id, kind.name, kind.code_version, is_proven))
        if error.kind == ErrorKind.NOT_STARTED or (
            error.kind in _INTERRUPTIONS and node.idempotent
        ):
            if not (objection := _no_more_free_retries(node, error)):
                pause_ms = min(_FREE_RETRY_MS * node.free_retries**2, _DEFAULT_MAX_DELAY_MS)
                self._retry(node, left, failure.traceback, pause_ms, counted=False)
                return
            error = error._replace(message=f"{error.message}, {objection}")
        if never_resent:
            may_retry, error = False, error._replace(message=f"{error.message}: {NOT_RESENT}")
        if may_retry:
            delay_ms = min(max(self._backoff_ms(node, policy), failure.retry_after_ms), DURATION_MS)
            self._retry(node, left, failure.traceback, delay_ms, counted=True)
        else:
            self._journal.failed(node, error, output, metadata, failure.traceback)

    def _retry(
        self, node: NodeState, left: Result, traceback: str, delay_ms: float, *, counted: bool
    ) -> None:
        due = self._journal.now + int(delay_ms * 1000)
        self._journal.retrying(node, left, traceback, due, counted=counted)
        self.timers.add(node)

    def adopt(self, node: NodeState) -> None:
        assert node.assigned
        worker_id, sequence = node.assigned
        is_running, kind = node.status == RUNNING, node.type
        timeout_ms = milliseconds(self._plan.nodes[node.id].spec.timeout) if is_running else 0
        launch = Launch(
            node.id, node.attempts, kind, b"", dict, timeout_ms, node.idempotent, "", False
        )
        launch.sequence, launch.secrets = sequence, self._scope.secrets
        launch.isolated, launch.spent = node.is_suspect, node.attempt_usage
        self.instructions.append(
            Adopt(node.id, worker_id, launch, (self._journal.now - node.attempt_time) / 1000)
        )

    def abort(self, node: NodeState) -> None:
        """Ask its handler to stop, and have the run wait a while for that."""
        kind = self._plan.nodes[node.id].type
        seconds = kind.unwind_seconds if kind else 0
        self._lingering.add(node.id, self._journal.now + int(seconds * 10**6))
        self.instructions.append(Abort(node.id))

    def charge_lost_call(self, planned: PlannedNode, node: NodeState) -> None:
        """A model is paid for a call that the server did not live to report."""
        if planned.type and planned.type.estimate_usage:
            with suppress(_UnusableParamsError):
                params = self._params(planned)
                usage = Usage(*planned.type.estimate_usage(params, node.unpaid_chars))
                self._journal.spent(node, node.attempts, usage)

    def _params(self, planned: PlannedNode) -> Json:
        kind = planned.type
        assert kind
        if planned.validated and not (planned.template or planned.supply):
            return {} if planned.spec.params is None else planned.spec.params
        try:
            params = self._scope.params(planned)
            if filled := planned.template or planned.supply:
                encode_checked(params, "params", self._limits)
        except (EvaluationError, InvalidValueError) as error:
            raise _UnusableParamsError(error.reason, str(error)) from None
        if kind.checks_params and (filled or not planned.validated):
            for problem in params_problems(kind, params):
                raise _UnusableParamsError(problem.reason, str(problem))
        return params

    def _never_resent(self, node: NodeState) -> bool:
        planned = self._plan.nodes[node.id]
        if node.idempotent or not (planned.type and planned.type.never_resent):
            return False
        try:
            return planned.type.never_resent(self._params(planned))
        except _UnusableParamsError:
            return True

    def _backoff_ms(self, node: NodeState, policy: RetrySpec) -> float:
        first = milliseconds(policy.delay)
        longest = max(first, _DEFAULT_MAX_DELAY_MS)
        if policy.max_delay is not None:
            longest = milliseconds(policy.max_delay)
        # A hash spreads retries as well as a random number does, and keeps the core pure.
        token = f"{self._state.run_id}/{node.id}/{node.attempts}"
        spread = 1 + _JITTER * zlib.crc32(token.encode()) / 2**32
        return min(first * 2.0 ** min(node.retries_used, 64) * spread, longest)
