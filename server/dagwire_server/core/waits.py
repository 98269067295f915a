"""What each kind of wait does as it begins and as it ends, and when the next one is due."""

import heapq
import math
from collections.abc import Callable
from typing import NamedTuple

from dagwire.execution.reports import ErrorKind, Failure, timed_out
from dagwire_server.base.errors import WrongStateError
from dagwire_server.base.values import Json, encode, quote
from dagwire_server.core import approvals
from dagwire_server.core.commands import EndWait
from dagwire_server.core.journal import Journal
from dagwire_server.core.records import Answer, NodeState, Wait
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import WaitKind
from dagwire_server.graph.plan import PlannedNode
from dagwire_server.graph.spec import milliseconds


class Context(NamedTuple):
    state: RunState
    journal: Journal
    scope: RunScope
    notes: approvals.RetryNotes
    params_of: Callable[[PlannedNode], Json]


class WaitRules:
    """A wait that only passes time, after which the scheduler looks at its node again."""

    holds_key = True
    """Whether its node keeps its concurrency key meanwhile."""

    def begin(self, run: Context, planned: PlannedNode, node: NodeState, params: Json) -> None:
        """Start the attempt of a type that is such a wait."""
        raise NotImplementedError

    def stub(self, run: Context, planned: PlannedNode, node: NodeState, given: Json) -> None:
        """End an attempt in a dry run, which was given this output for it."""
        raise NotImplementedError

    def expire(self, run: Context, planned: PlannedNode, node: NodeState) -> Failure | None:
        return None

    def is_news(
        self, run: Context, node: NodeState, planned: PlannedNode | None, command: EndWait
    ) -> bool:
        """False for a delivery that has been made before. Refuses one that does not fit."""
        raise NotImplementedError

    def deliver(self, run: Context, node: NodeState, command: EndWait) -> None:
        raise NotImplementedError


class _Backoff(WaitRules):
    holds_key = False


class _Timer(WaitRules):
    def begin(self, run: Context, planned: PlannedNode, node: NodeState, params: Json) -> None:
        wait_ms = min(params.get("duration_ms", 0), milliseconds(planned.spec.timeout) or math.inf)
        due = run.journal.now + math.ceil(wait_ms * 1000)
        run.journal.started(node, True, Wait(WaitKind.TIMER, "", due))

    def expire(self, run: Context, planned: PlannedNode, node: NodeState) -> Failure | None:
        assert planned.type and planned.type.evaluate
        params, timeout_ms = run.params_of(planned), milliseconds(planned.spec.timeout)
        if 0 < timeout_ms < params.get("duration_ms", 0):
            return timed_out(timeout_ms)
        run.journal.completed(node, encode(planned.type.evaluate(params)))
        return None


class _Person(WaitRules):
    def begin(self, run: Context, planned: PlannedNode, node: NodeState, params: Json) -> None:
        params = run.notes.added_to(params, node)
        run.journal.started(node, True)
        approvals.ask(run.journal, node, params, milliseconds(planned.spec.timeout))

    def stub(self, run: Context, planned: PlannedNode, node: NodeState, given: Json) -> None:
        given = given if isinstance(given, dict) else {}
        data = encode(given["data"]).decode() if "data" in given else ""
        answer = Answer(given.get("approved") is not False, data_json=data, automatic=True)
        approvals.settle(run.journal, node, answer)

    def expire(self, run: Context, planned: PlannedNode, node: NodeState) -> Failure | None:
        message = f"nobody answered within {milliseconds(planned.spec.timeout):,.0f} ms"
        return Failure("TIMEOUT", message, error_kind=ErrorKind.UNANSWERED)

    def is_news(
        self, run: Context, node: NodeState, planned: PlannedNode | None, command: EndWait
    ) -> bool:
        assert command.delivery
        if not approvals.is_news(node, command.delivery, command.key, run.scope.secrets):
            return False
        # The timer may not have fired yet, as when the server was down at the time.
        if node.wait and 0 < node.wait.due <= run.journal.now:
            raise WrongStateError(f"the request of node {quote(node.id)} has timed out")
        assert planned
        approvals.check_answer(planned, run.state, run.scope, command.delivery)
        return True

    def deliver(self, run: Context, node: NodeState, command: EndWait) -> None:
        assert command.delivery
        approvals.settle(run.journal, node, command.delivery)


RULES: dict[int, WaitRules] = {
    WaitKind.TIMER: _Timer(),
    WaitKind.BACKOFF: _Backoff(),
    WaitKind.PERSON: _Person(),
    WaitKind.CHILDREN: WaitRules(),
}
RULES_BY_DELIVERY: dict[type, WaitRules] = {Answer: RULES[WaitKind.PERSON]}


class Timers:
    """The waits that end by themselves, soonest first."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._heap: list[tuple[int, str]] = []

    def add(self, node: NodeState) -> None:
        if node.wait and node.wait.due:
            heapq.heappush(self._heap, (node.wait.due, node.id))

    def next_due(self) -> int | None:
        while self._heap:
            due, node_id = self._heap[0]
            if (wait := self._state.nodes[node_id].wait) and wait.due == due:
                return due
            heapq.heappop(self._heap)
        return None

    def pop(self) -> EndWait:
        return EndWait(heapq.heappop(self._heap)[1])
