"""Moves a run's nodes on, each in its turn.

A new run, a recovered one and a retried one start alike: from a state, with a walk down from the
roots that passes over whatever has already settled. So the log need hold nothing about scheduling.
"""

from collections import OrderedDict, deque

from dagwire_server.core import approvals
from dagwire_server.core.attempts import Attempts
from dagwire_server.core.commands import Abort, AttemptEnded, Failure, Instruction
from dagwire_server.core.ending import end_run, failure_of
from dagwire_server.core.journal import Journal
from dagwire_server.core.routing import Router
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import Answer, Error, NodeState, RunState, Stop
from dagwire_server.core.transitions import (
    COMPLETED,
    PENDING,
    RUN_PAUSED,
    RUN_RUNNING,
    RUN_UNENDED,
    RUN_WAITING,
    RUNNING,
    SETTLED,
    WAITING,
)
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.plan import Plan, PlannedNode
from dagwire_server.graph.spec import milliseconds
from dagwire_server.limits import STEP_NODES, Limits


class Walk:
    def __init__(
        self,
        plan: Plan,
        state: RunState,
        journal: Journal,
        scope: RunScope,
        limits: Limits,
        instructions: list[Instruction],
    ) -> None:
        self.ready: OrderedDict[str, None] = OrderedDict()
        """Nodes that wait only for a slot."""
        self.router = Router(plan, state, scope)
        self.attempts = Attempts(plan, state, journal, scope, limits, instructions)
        self._plan = plan
        self._state = state
        self._journal = journal
        self._scope = scope
        self._limits = limits
        self._blockers = {node_id: len(node.upstream) for node_id, node in plan.nodes.items()}
        """For each node that has not let its successors go: how many nodes it still waits for."""
        self.unblocked = deque([node_id for node_id, count in self._blockers.items() if not count])
        self._failed_node = ""
        self._deadline_ms = milliseconds(state.spec.graph.deadline)

    def pick_up(self) -> None:
        """Take over what an earlier walk left."""
        for node_id in [*self._state.failures]:
            self._note_failure(self._state.nodes[node_id])
        self.attempts.count_outputs()
        for node in self._state.nodes.values():
            if node.status == WAITING:
                self.attempts.set_timer(node)
            elif node.status == RUNNING and node.approval and node.approval.answer:
                approvals.conclude(self._journal, node, node.approval.answer)
                self._follow_up(node)
            elif node.status == RUNNING and not self._doomed(node):
                self.attempts.interrupt(node)
                self._follow_up(node)

    def next_due(self) -> int | None:
        due, deadline = self.attempts.next_due(), self._deadline()
        return min(due, deadline) if due and deadline else due or deadline

    def advance(self, now: int) -> None:
        """A slice ends after an expression, which may be slow: only the caller has a clock."""
        state, planned, unblocked = self._state, self._plan.nodes, self.unblocked
        if state.unsettled and (deadline := self._deadline()) and deadline <= now:
            error = Error("TIMEOUT", f"the run passed its deadline of {self._deadline_ms:,.0f} ms")
            self.stop(Stop(error, cancelled=False, forced=False))
        full_batches = len(self._journal.sealed)
        for _ in range(STEP_NODES):
            if not state.unsettled or len(self._journal.sealed) > full_batches:
                return
            if unblocked:
                self._consider(node := planned[unblocked.popleft()])
            elif (due := self.attempts.next_due()) is not None and due <= now:
                self._wake(node := planned[self.attempts.pop_timer()])
            else:
                return
            if node.evaluates:
                return

    def take_stock(self) -> None:
        """End the run, or say that it waits, if there is nothing else left for it to do."""
        state = self._state
        if not state.unsettled:
            if state.status in RUN_UNENDED:
                end_run(
                    self._plan, state, self._journal, self._scope, self._limits, self._failed_node
                )
        elif 0 < len(state.asking) == state.active and not (self.ready or self.unblocked):
            self._rest()

    def start_ready(self, count: int) -> None:
        for _ in range(min(count, len(self.ready))):
            self._start(node := self._plan.nodes[self.ready.popitem(last=False)[0]])
            if node.evaluates:
                return

    def end_attempt(self, node: NodeState, ended: AttemptEnded) -> None:
        if ended.failure:
            self.attempts.fail(node, ended.failure, ended.output_json, ended.metadata_json)
        else:
            self.attempts.complete(node, ended.output_json, ended.metadata_json)
        self._follow_up(node)

    def answer(self, node: NodeState, answer: Answer) -> None:
        self._stir()
        approvals.settle(self._journal, node, answer)
        self._follow_up(node)

    def cancel(self, node: NodeState, message: str) -> None:
        self._stir()
        if node.status == RUNNING:
            self.attempts.instructions.append(Abort(node.spec.id))
        self.ready.pop(node.spec.id, None)
        self._journal.cancelled(node, message)
        self._follow_up(node)

    def stop(self, stop: Stop) -> None:
        """The walk then cancels each node in its turn, so clean-up still comes last."""
        self._stir()
        self._journal.run_stopping(stop)
        self.look_again()

    def look_again(self) -> None:
        self.unblocked.extend(node_id for node_id, count in self._blockers.items() if not count)

    def _consider(self, planned: PlannedNode) -> None:
        """Move on a node that waits for no other. Considering one twice does no harm."""
        node = self._state.nodes[planned.spec.id]
        if node.status in SETTLED:
            self._release(planned)
        elif self._state.stop and self._doomed(node):
            self._drop(planned, node, self._state.stop)
        elif node.status == PENDING:
            try:
                skip = self.router.decide(planned)
            except EvaluationError as error:
                self.attempts.fail(node, Failure(error.reason, str(error), retryable=False))
            else:
                if not skip:
                    self._offer(planned)
                    return
                self._journal.skipped(node, *skip)
            self._follow_up(node)
        elif node.status == WAITING and node.error and node.due <= self._journal.now:
            self._offer(planned)

    def _wake(self, planned: PlannedNode) -> None:
        node = self._state.nodes[planned.spec.id]
        self._stir()
        if node.error:
            self._offer(planned)
        elif planned.type:
            self.attempts.end_timer(planned, planned.type, node)
            self._follow_up(node)

    def _offer(self, planned: PlannedNode) -> None:
        # What is not offered stays as it is: for a resume, or for a server that has its plugin.
        if planned.type and self._state.status != RUN_PAUSED:
            if planned.type.needs_slot:
                self._stir()
                self.ready[planned.spec.id] = None
            else:
                self._start(planned)

    def _start(self, planned: PlannedNode) -> None:
        node = self._state.nodes[planned.spec.id]
        if planned.type and not (self._state.stop and self._doomed(node)):
            self.attempts.start(planned, planned.type, node)
            self._follow_up(node)

    def _follow_up(self, node: NodeState) -> None:
        if node.status in SETTLED:
            if node.status != COMPLETED and not self._state.stop:
                self._note_failure(node)
            self._release(self._plan.nodes[node.spec.id])

    def _release(self, planned: PlannedNode) -> None:
        # A node that was cancelled early holds its successors until its own turn has come.
        blockers = self._blockers
        if blockers.get(planned.spec.id) == 0:
            del blockers[planned.spec.id]
            for successor in planned.successors:
                blockers[successor] = count = blockers[successor] - 1
                if not count:
                    self.unblocked.append(successor)

    def _note_failure(self, node: NodeState) -> None:
        if self._failed_node or not self.router.fails_run(node.spec.id):
            return
        self._failed_node = node.spec.id
        if self._state.spec.graph.fail_fast and not self._state.stop:
            self.stop(Stop(failure_of(node), cancelled=False, forced=False))

    def _drop(self, planned: PlannedNode, node: NodeState, stop: Stop) -> None:
        skip = None
        if node.status == PENDING and self._state.spec.graph.fail_fast:
            skip = self.router.cut_by(planned, self._failed_node)
        if skip:
            self._journal.skipped(node, *skip)
            self._release(planned)
        else:
            self.cancel(node, stop.error.message)

    def _doomed(self, node: NodeState) -> bool:
        stop = self._state.stop
        return stop is not None and (stop.forced or not node.spec.finally_)

    def _deadline(self) -> int | None:
        if self._deadline_ms and not self._state.stop:
            return self._state.round_time + int(self._deadline_ms * 1000)
        return None

    def _rest(self) -> None:
        if self._state.status == RUN_RUNNING:
            self._journal.run_paused(requested=False)

    def _stir(self) -> None:
        if self._state.status == RUN_WAITING:
            self._journal.run_resumed()
