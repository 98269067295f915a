"""One run's state machine.

A new run and a recovered one start alike: from a state, and a walk down from the roots that
passes over whatever has already settled. So the log need hold nothing about scheduling.
"""

from collections import OrderedDict, deque

import msgspec

from dagwire_server.core import commands
from dagwire_server.core.attempts import Attempts
from dagwire_server.core.ending import end_run, failure_of
from dagwire_server.core.journal import Batch, Journal
from dagwire_server.core.routing import Router
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import Error, NodeState, RunState, Stop
from dagwire_server.core.transitions import (
    CANCELLED,
    COMPLETED,
    NODE_STATUS_NAMES,
    PENDING,
    RUN_CANCELLED,
    RUN_ENDED,
    RUN_STATUS_NAMES,
    RUNNING,
    SETTLED,
    WAITING,
)
from dagwire_server.errors import NotFoundError, WrongStateError
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.plan import Plan, PlannedNode
from dagwire_server.graph.spec import milliseconds
from dagwire_server.limits import STEP_NODES, Limits
from dagwire_server.masking import Secrets
from dagwire_server.values import quote


class Step(msgspec.Struct, gc=False):
    """What to commit, and what to do once it is committed."""

    batches: list[Batch]
    values: dict[str, bytes]
    instructions: list[commands.Instruction]


class Machine:
    def __init__(
        self,
        plan: Plan,
        state: RunState,
        values: dict[str, bytes],
        secrets: Secrets,
        limits: Limits,
    ) -> None:
        self.state = state
        self.ready: OrderedDict[str, None] = OrderedDict()
        """Nodes that wait only for a slot."""
        self._plan = plan
        self._limits = limits
        self._journal = Journal(state, secrets, values)
        self._scope = RunScope(state, values, secrets)
        self._router = Router(plan, state, self._scope)
        self._attempts = Attempts(plan, state, self._journal, self._scope, limits)
        self._blockers = {node_id: len(node.upstream) for node_id, node in plan.nodes.items()}
        """For each node that has not let its successors go: how many nodes it still waits for."""
        self._unblocked = deque([node_id for node_id, count in self._blockers.items() if not count])
        self._failed_node = ""
        self._deadline = 0
        self._opened = False

    @property
    def owes_work(self) -> bool:
        """Whether another `Advance` would do something, timers aside."""
        return bool(self._unblocked) and self.state.status not in RUN_ENDED

    @property
    def launches(self) -> int:
        """How many attempts it has launched."""
        return self._attempts.launches

    @property
    def lacks_types(self) -> set[str]:
        """The types of its nodes that the catalogue does not have."""
        return {node.spec.type for node in self._plan.nodes.values() if not node.type}

    def next_due(self) -> int | None:
        """When an `Advance` is next needed, in microseconds."""
        if self.state.status in RUN_ENDED:
            return None
        due = self._attempts.next_due()
        if self._deadline and not self.state.stop:
            return min(due or self._deadline, self._deadline)
        return due

    def handle(self, command: commands.Command, now: int) -> None:
        """The one way in. A RefusedError means that the command changed nothing."""
        self._journal.now = now
        if isinstance(command, commands.Abandon):
            self._abandon(command.message)
            return
        if not self._opened:
            self._open()
        match command:
            case commands.AttemptEnded():
                self._end_attempt(command)
            case commands.Advance():
                self._advance(now)
            case commands.StartReady():
                for _ in range(command.count):
                    if self.ready:
                        self._start(self._plan.nodes[self.ready.popitem(last=False)[0]])
            case commands.AttemptStreamed():
                if node := self._running(command):
                    self._journal.streamed(node, command.channel, command.text)
            case commands.AttemptProgressed():
                if node := self._running(command):
                    self._journal.progressed(node, command.fraction, command.message)
            case commands.CancelRun():
                self._cancel_run(command)
            case commands.CancelNode():
                self._cancel_node(command)
        state = self.state
        if not state.unsettled and state.status not in RUN_ENDED:
            end_run(self._plan, state, self._journal, self._scope, self._limits, self._failed_node)

    def take(self) -> Step:
        instructions, self._attempts.instructions = self._attempts.instructions, []
        return Step(*self._journal.take(), instructions)

    def _open(self) -> None:
        self._opened, state = True, self.state
        if not state.sequence:
            self._journal.run_started()
        elif state.status not in RUN_ENDED:
            for node_id in state.failures:
                self._note_failure(state.nodes[node_id])
            for node in state.nodes.values():
                if node.status == WAITING:
                    self._attempts.set_timer(node)
                elif node.status == RUNNING and not self._doomed(node):
                    self._attempts.interrupt(node)
                    self._follow_up(node)
        if deadline := state.spec.graph.deadline:
            deadline_ms = milliseconds(deadline)
            self._deadline = state.start_time + int(deadline_ms * 1000) if deadline_ms else 0

    def _advance(self, now: int) -> None:
        state, planned, unblocked = self.state, self._plan.nodes, self._unblocked
        full_batches = len(self._journal.sealed)
        for _ in range(STEP_NODES):
            if not state.unsettled or len(self._journal.sealed) > full_batches:
                return
            if self._deadline and self._deadline <= now and not state.stop:
                deadline_ms = milliseconds(state.spec.graph.deadline)
                error = Error("TIMEOUT", f"the run passed its deadline of {deadline_ms:,.0f} ms")
                self._stop(Stop(error, cancelled=False, forced=False))
            elif unblocked:
                self._consider(planned[unblocked.popleft()])
            elif (due := self._attempts.next_due()) is not None and due <= now:
                self._wake(planned[self._attempts.pop_timer()])
            else:
                return

    def _consider(self, planned: PlannedNode) -> None:
        """Move on a node that waits for no other. Considering one twice does no harm."""
        node = self.state.nodes[planned.spec.id]
        if node.status in SETTLED:
            self._release(planned)
        elif self.state.stop and self._doomed(node):
            self._drop(planned, node)
        elif node.status == PENDING:
            try:
                skip = self._router.decide(planned)
            except EvaluationError as error:
                self._attempts.fail(node, commands.Failure(error.reason, str(error), False))
            else:
                if not skip:
                    self._offer(planned)
                    return
                self._journal.skipped(node, *skip)
            self._follow_up(node)

    def _wake(self, planned: PlannedNode) -> None:
        node = self.state.nodes[planned.spec.id]
        if node.error:
            self._offer(planned)
        elif planned.type:
            self._attempts.end_timer(planned, planned.type, node)
            self._follow_up(node)

    def _offer(self, planned: PlannedNode) -> None:
        # A node whose plugin is not loaded stays as it is, for a server that has it.
        if planned.type and planned.type.evaluate:
            self._start(planned)
        elif planned.type:
            self.ready[planned.spec.id] = None

    def _start(self, planned: PlannedNode) -> None:
        node = self.state.nodes[planned.spec.id]
        if planned.type and not (self.state.stop and self._doomed(node)):
            self._attempts.start(planned, planned.type, node)
            self._follow_up(node)

    def _running(self, report: commands.Report) -> NodeState | None:
        node = self.state.nodes[report.node_id]
        return node if node.status == RUNNING and node.attempts == report.attempt else None

    def _end_attempt(self, ended: commands.AttemptEnded) -> None:
        if node := self._running(ended):
            if ended.failure:
                self._attempts.fail(node, ended.failure, ended.output_json, ended.metadata_json)
            else:
                self._journal.completed(node, ended.output_json, ended.metadata_json)
            self._follow_up(node)

    def _follow_up(self, node: NodeState) -> None:
        if node.status in SETTLED:
            if node.status != COMPLETED and not self.state.stop:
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
                    self._unblocked.append(successor)

    def _note_failure(self, node: NodeState) -> None:
        if self._failed_node or not self._router.fails_run(node.spec.id):
            return
        self._failed_node = node.spec.id
        if self.state.spec.graph.fail_fast and not self.state.stop:
            self._stop(Stop(failure_of(node), cancelled=False, forced=False))

    def _stop(self, stop: Stop) -> None:
        """The usual walk then cancels each node in its turn, so clean-up still comes last."""
        self._journal.run_stopping(stop)
        self._unblocked.extend(node_id for node_id, count in self._blockers.items() if not count)

    def _doomed(self, node: NodeState) -> bool:
        stop = self.state.stop
        return stop is not None and (stop.forced or not node.spec.finally_)

    def _drop(self, planned: PlannedNode, node: NodeState) -> None:
        assert self.state.stop
        skip = None
        if node.status == PENDING and self.state.spec.graph.fail_fast:
            skip = self._router.cut_by(planned, self._failed_node)
        if skip:
            self._journal.skipped(node, *skip)
            self._release(planned)
        else:
            self._cancel(node, self.state.stop.error.message)

    def _cancel(self, node: NodeState, message: str) -> None:
        if node.status == RUNNING:
            self._attempts.instructions.append(commands.Abort(node.spec.id))
        self.ready.pop(node.spec.id, None)
        self._journal.cancelled(node, message)
        self._follow_up(node)

    def _cancel_run(self, cancel: commands.CancelRun) -> None:
        state = self.state
        if state.status == RUN_CANCELLED:
            return
        if state.status in RUN_ENDED:
            raise WrongStateError(f"the run has already {RUN_STATUS_NAMES[state.status]}")
        if not state.stop:
            error = Error("CANCELLED", cancel.reason or "the run was cancelled")
            self._stop(Stop(error, cancelled=True, forced=cancel.force))
        elif cancel.force and not state.stop.forced:
            self._stop(state.stop._replace(forced=True))

    def _cancel_node(self, cancel: commands.CancelNode) -> None:
        node = self.state.nodes.get(cancel.node_id)
        if node is None:
            raise NotFoundError(f"the run has no node {quote(cancel.node_id)}")
        if node.status not in SETTLED:
            self._cancel(node, cancel.reason or "the node was cancelled")
        elif node.status != CANCELLED:
            status = NODE_STATUS_NAMES[node.status]
            raise WrongStateError(f"node {quote(cancel.node_id)} has already ended as {status}")

    def _abandon(self, message: str) -> None:
        state = self.state
        self._opened = True
        self._journal.drop_unapplied()
        self.ready.clear()
        if not state.sequence:
            self._journal.run_started()
        for node in state.nodes.values():
            if node.status not in SETTLED:
                self._attempts.instructions.append(commands.Abort(node.spec.id))
                self._journal.cancelled(node, message)
        if state.status not in RUN_ENDED:
            self._journal.run_failed(Error("INTERNAL", message), "")
