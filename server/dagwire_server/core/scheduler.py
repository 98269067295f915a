"""Decides what each node does next, once the nodes that it depends on have settled.

A new run, a recovered one and a retried one start alike: from a state, in topological order,
passing over whatever has already settled. So the log need hold nothing about scheduling.
"""

import weakref
from collections import deque
from contextlib import suppress
from functools import cached_property, partial

from dagwire.execution.reports import AttemptEnded, AttemptSpent, Failure, interrupted
from dagwire_server.base.errors import WrongStateError
from dagwire_server.base.limits import (
    FREE_WORKER_LOSSES,
    INLINE_VALUE_BYTES,
    STEP_NODES,
)
from dagwire_server.core import approvals
from dagwire_server.core.attempts import Attempts
from dagwire_server.core.budget import Spending
from dagwire_server.core.children.expander import Expander
from dagwire_server.core.children.parents import Parents
from dagwire_server.core.commands import EndWait, Instruction, LookedUp
from dagwire_server.core.ending import failure_of
from dagwire_server.core.journal import Journal
from dagwire_server.core.lingering import Lingering
from dagwire_server.core.loads import Loads
from dagwire_server.core.lookups import Lookups
from dagwire_server.core.ready import Ready, partition_of
from dagwire_server.core.records import NodeState, Result, Stop, cancellation
from dagwire_server.core.routing import EarlyEdgeEvaluator, EdgeEvaluator, Skip
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import RunState
from dagwire_server.core.stops import over_budget, stop_for
from dagwire_server.core.transitions import (
    COMPLETED,
    PENDING,
    RUN_PAUSED,
    RUN_WAITING,
    RUNNING,
    SETTLED,
    WAITING,
    WaitKind,
)
from dagwire_server.core.values import NotLoadedError
from dagwire_server.core.waits import RULES_BY_DELIVERY
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.plan import Plan, PlannedNode


class Scheduler:
    def __init__(
        self,
        plan: Plan,
        state: RunState,
        scope: RunScope,
        compiler: Compiler,
        journal: Journal,
        instructions: list[Instruction],
        lingering: Lingering,
        *,
        is_partial: bool = False,
    ) -> None:
        self.ready = Ready()
        self.failed_node = ""
        self.edges = EdgeEvaluator(plan, state, scope)
        self.attempts = Attempts(
            plan, state, journal, scope, compiler.limits, instructions, lingering
        )
        self.lookups: Lookups | None = None
        self.loads = Loads(state, scope.values)
        self.pacing = self.attempts.pacing
        self._plan = plan
        self._planned = plan.nodes
        self._state = state
        self._scope = scope
        self._compiler = compiler
        self._journal = journal
        self.blockers = {node_id: len(node.upstream) for node_id, node in plan.nodes.items()}
        """For each node that has not released its successors: how many it still waits for."""
        if is_partial:
            self._pass_over_completed()
        self.unblocked = deque([node_id for node_id, count in self.blockers.items() if not count])
        self._lingering = lingering
        self._spending: Spending | None = None
        if (budget := state.budget) and (budget.tokens, budget.cost) != (None, None):
            self._spending = Spending(state, budget)

    @cached_property
    def parents(self) -> Parents:
        expander = Expander(self._state, self._scope, self._compiler, self._plan.spec.templates)
        # A cycle would hold an unloaded run in memory until the next collection.
        return Parents(weakref.proxy(self), self._planned, expander, self._journal, self.attempts)

    def _pass_over_completed(self) -> None:
        """In a run that was neither retried nor forked, each of those has had its turn."""
        nodes = self._state.nodes
        self.blockers = {
            node_id: sum(nodes[source].status != COMPLETED for source in node.upstream)
            for node_id, node in self._planned.items()
            if nodes[node_id].status != COMPLETED
        }

    def recover(self) -> None:
        """Restore the timers of a stored run, and deal with the attempts that were running."""
        for node_id in [*self._state.failures]:
            if node_id in self._planned:
                self._note_failure(self._state.nodes[node_id])
        for node in map(self._state.nodes.__getitem__, [*self._planned]):
            if node.status == WAITING:
                self.attempts.timers.add(node)
            elif node.status == RUNNING and node.approval and node.approval.answer:
                approvals.conclude(self._journal, node, node.approval.answer)
                self.follow_up(node)
            elif node.status == RUNNING and node.assigned:
                self.attempts.adopt(node)
                if self._spending:
                    self._spending.begin(node)
            elif node.status == RUNNING and not self._planned[node.id].grows:
                self.loads.attempt(node.id, self._interrupt, node)

    def _interrupt(self, node: NodeState) -> None:
        self.attempts.charge_lost_call(self._planned[node.id], node)
        self.attempts.fail(node, interrupted("the server stopped while the attempt was running"))
        self.follow_up(node)

    def advance(self, now: int) -> None:
        """Returns after an expression, which may be slow, so the caller can check its clock."""
        state, planned, unblocked = self._state, self._planned, self.unblocked
        closed, timers = self._journal.batches.closed, self.attempts.timers
        attempt, consider, requeue = self.loads.attempt, self._consider, unblocked.appendleft
        closed_before = len(closed)
        for _ in range(STEP_NODES):
            if not state.unsettled or len(closed) > closed_before:
                return
            if unblocked:
                if not (node := planned.get(unblocked.popleft())):
                    continue
                attempt(node.id, consider, node, requeue)
                if not node.evaluates or (node.id in self.ready and not node.evaluates_early):
                    continue
            elif (due := timers.next_due()) is not None and due <= now:
                node = planned[(command := timers.pop()).node_id]
                attempt(node.id, self.end_wait, command, self._restore_timer)
            else:
                return
            if node.evaluates:
                return

    def _restore_timer(self, node_id: str) -> None:
        self.attempts.timers.add(self._state.nodes[node_id])

    def refill(self) -> None:
        """Bring back the nodes that were set aside, and that nothing else would now wake."""
        if self.lookups is not None:
            self.unblocked += self.lookups.take_queued()
        if self._spending and all(partition.is_limited for partition in self.ready.partitions):
            self.unblocked += self._spending.take_held()

    def start_ready(self, node_ids: list[str], worker_id: str) -> None:
        start = partial(self._start, worker_id=worker_id) if worker_id else self._start
        requeue = self.unblocked.appendleft
        for node_id in node_ids:
            if self.ready.remove(node_id):
                self.loads.attempt(node_id, start, self._planned[node_id], requeue)

    def end_attempt(self, node: NodeState, ended: AttemptEnded) -> None:
        if (size := len(ended.output_json)) > INLINE_VALUE_BYTES:
            self.pacing.note_output(node, size)
        if ended.failure:
            self.loads.attempt(node.id, self._fail_attempt, ended)
        else:
            self._journal.completed(node, ended.output_json, ended.metadata_json)
            self.follow_up(node)

    def _fail_attempt(self, ended: AttemptEnded) -> None:
        assert ended.failure
        node = self._state.nodes[ended.node_id]
        self.attempts.fail(node, ended.failure, ended.output_json, ended.metadata_json)
        self.follow_up(node)

    def charge(self, node: NodeState, report: AttemptSpent) -> None:
        self._journal.spent(node, report.attempt, report.usage)
        if self._spending and (error := self._spending.runaway_error(node, report.usage)):
            self.attempts.abort(node)
            self.attempts.fail(node, Failure(error.reason, error.message, retryable=False))
            self.follow_up(node)

    def end_look_up(self, answer: LookedUp) -> None:
        node_id = answer.look_up.node_id
        if not self.lookups or self.lookups.under_way.get(node_id) is not answer.look_up:
            return
        self.lookups.end(node_id, missed=not answer.found)
        may_start = (
            self._state.nodes[node_id].status == PENDING and self._state.status != RUN_PAUSED
        )
        if answer.found and may_start:
            self._start(self._planned[node_id], cached=answer.found)
        elif may_start:
            self.unblocked.append(node_id)

    def end_wait(self, command: EndWait) -> None:
        node, context = self._state.nodes[command.node_id], self.attempts.context
        if command.delivery is None:
            self.leave_waiting()
            self.attempts.expire_wait(planned := self._planned[node.id], node)
            if node.waits_for(WaitKind.CHILDREN):
                self.parents.grow(planned, node)
            elif node.wait and node.wait.due <= self._journal.now:
                self._offer(planned)
            else:
                self.follow_up(node)
            return
        rules = RULES_BY_DELIVERY[type(command.delivery)]
        if node.wait and (stop := self._stop_for(node)):
            raise WrongStateError(f"the request is being withdrawn: {stop.error.message}")
        if rules.is_news(context, node, self._planned.get(node.id), command):
            self.leave_waiting()
            rules.deliver(context, node, command)
            self.follow_up(node)

    def decide_early(self, node_id: str) -> None:
        """For a node that is about to settle without running: say what became of its edges."""
        planned, nodes = self._planned[node_id], self._state.nodes
        if planned.upstream and all(nodes[up].status in SETTLED for up in planned.upstream):
            with suppress(EvaluationError, NotLoadedError):
                self._decide(planned, self._early_edges)

    @cached_property
    def _early_edges(self) -> EdgeEvaluator:
        return EarlyEdgeEvaluator(self._plan, self._state, self._scope)

    def _decide(self, planned: PlannedNode, edges: EdgeEvaluator) -> Skip | None:
        skip = None
        try:
            skip = edges.decide(planned)
        finally:
            if planned.upstream or planned.follows:
                self._journal.edge_states[planned.id] = edges.states(planned, skip)
        return skip

    def cancel(self, node: NodeState, message: str) -> None:
        self.leave_waiting()
        if node.waits_for(WaitKind.CHILDREN):
            if not node.stop:
                self.stop(Stop(cancellation(message), cancelled=True, forced=False), node)
            return
        if node.status == RUNNING:
            self.attempts.abort(node)
        self.ready.remove(node.id)
        self._journal.cancelled(node, message)
        self.follow_up(node)

    def stop(self, stop: Stop, parent: NodeState | None = None) -> None:
        """Nodes are then cancelled in topological order, so clean-up still comes last."""
        self.leave_waiting()
        self._journal.stopping(stop, parent)
        self.revisit(parent)

    def revisit(self, parent: NodeState | None = None) -> None:
        under = [parent.id] if parent else [*self.blockers]
        for node_id in under if parent else ():
            under += self._state.nodes[node_id].children or ()
        self.unblocked.extend(node_id for node_id in under if self.blockers.get(node_id) == 0)

    def add_nodes(self, added: dict[str, PlannedNode]) -> None:
        """Take in the nodes that an open run was sent."""
        for node_id, node in added.items():
            awaited = sum(source in self.blockers or source in added for source in node.upstream)
            self.blockers[node_id] = awaited
            if not awaited:
                self.unblocked.append(node_id)
            for source in node.upstream:
                if source not in added:
                    self._planned[source].successors.append(node_id)
            for link in node.links or ():
                if link.source not in added and link.on != "completed":
                    self._planned[link.source].handled |= {link.on}
        self._planned |= added

    def leave_waiting(self) -> None:
        if self._state.status == RUN_WAITING:
            self._journal.run_resumed()

    def _consider(self, planned: PlannedNode) -> None:
        """Move on a node that waits for no other. Considering one twice does no harm."""
        node = self._state.nodes[planned.id]
        if node.status in SETTLED:
            self._release(planned)
        elif planned.grows and node.status != PENDING:
            self.parents.grow(planned, node)
        elif self._state.stopping and (stop := self._stop_for(node)):
            if not (stop.draining and node.status == RUNNING):
                self._drop(planned, node, stop)
        elif node.status == PENDING:
            if (states := self.edges.all_taken(planned)) is None:
                self._route(planned, node)
            else:
                self._journal.edge_states[node.id] = states
                self._offer(planned)
        elif (
            node.wait and node.wait.kind == WaitKind.BACKOFF and node.wait.due <= self._journal.now
        ):
            self._offer(planned)

    def _route(self, planned: PlannedNode, node: NodeState) -> None:
        try:
            skip = self._decide(planned, self.edges)
        except EvaluationError as error:
            self._fail_to_evaluate(node, error)
            return
        if skip:
            self._journal.skipped(node, *skip)
            self.follow_up(node)
        else:
            self._offer(planned)

    def _offer(self, planned: PlannedNode) -> None:
        # What is not offered stays as it is: for a resume, or for a server that has its plugin.
        if not planned.type or self._state.status == RUN_PAUSED:
            return
        takes_slot = planned.type.needs_slot and not planned.grows
        if self.attempts.is_dry or not (takes_slot or planned.keys):
            self._start(planned)
            return
        if self._state.status == RUN_WAITING:
            self._journal.run_resumed()
        node, lingering = self._state.nodes[planned.id], self._lingering
        if lingering.handlers and (
            lingering.awaited or (planned.spec.concurrency and node.id in lingering.handlers)
        ):
            lingering.deferred.append(node.id)
            if not (lingering.awaited or node.wait_reason):
                self._journal.queued(node, "it waits for the handler of its last attempt to stop")
            return
        if planned.spec.cache and takes_slot and node.status == PENDING:
            if self.lookups is None:
                self.lookups = Lookups(self.attempts.instructions)
            make_query = partial(self.attempts.cache_query, planned, planned.type)
            if not self.lookups.has_missed(node.id, make_query):
                return
        runs_alone = node.worker_losses >= FREE_WORKER_LOSSES
        try:
            partition = partition_of(planned, takes_slot, self._planned, self._scope, runs_alone)
        except EvaluationError as error:
            self._fail_to_evaluate(node, error)
        else:
            self.ready.add(planned, partition)

    def _fail_to_evaluate(self, node: NodeState, error: EvaluationError) -> None:
        self.attempts.fail(node, Failure(error.reason, str(error), retryable=False))
        self.follow_up(node)

    def _start(
        self, planned: PlannedNode, worker_id: str = "", cached: Result | None = None
    ) -> None:
        state, node = self._state, self._state.nodes[planned.id]
        if state.stopping and self._stop_for(node):
            self.unblocked.append(node.id)
        elif state.budget and (stop := over_budget(node.id, self._planned, state)):
            self.stop(stop)
        elif cached:
            self.attempts.reuse(node, cached)
            self.follow_up(node)
        elif planned.type:
            if self.pacing.held and not self.pacing.may_try(node):
                return
            spending = self._spending if planned.type.may_spend and not planned.grows else None
            if spending and not spending.admits(node):
                return
            wait = (
                self.parents.group(planned).wait_from(self._journal.now) if node.children else None
            )
            self.attempts.start(planned, planned.type, node, worker_id, wait)
            if wait:
                self.attempts.timers.add(node)
            if spending and node.status == RUNNING:
                spending.begin(node)
            if planned.grows and node.status not in SETTLED:
                self.parents.grow(planned, node)
            elif node.status != RUNNING or self._spending:
                self.follow_up(node)

    def follow_up(self, node: NodeState) -> None:
        if self.pacing.attempt_bytes or self.pacing.held:
            self.pacing.update(node)
        if self._spending:
            self.unblocked.extend(self._spending.update(node))
        if node.status in SETTLED:
            if node.status != COMPLETED and node.id in self._state.failures:
                self._note_failure(node)
            if node.children and not node.start_time:
                # A retry reset its children, but it ended before it could start them.
                for child in map(self._state.nodes.__getitem__, node.children):
                    if child.status not in SETTLED:
                        self.cancel(child, "its parent did not start again")
            self._release(self._planned[node.id])
        elif self._state.stopping and node.waits_for(WaitKind.BACKOFF):
            self.unblocked.append(node.id)

    def _release(self, planned: PlannedNode) -> None:
        # A node that was cancelled early holds its successors until its own turn has come.
        blockers = self.blockers
        if blockers.get(planned.id) != 0:
            return
        del blockers[planned.id]
        for successor in planned.successors:
            if successor in blockers:
                blockers[successor] = count = blockers[successor] - 1
                if not count:
                    self.unblocked.append(successor)
        if planned.grows or planned.parent:
            self.parents.release(planned)

    def _note_failure(self, node: NodeState) -> None:
        state, parent_id = self._state, self._planned[node.id].parent
        group = self.parents.groups.get(parent_id) if parent_id else None
        first = group.rules.failed_node if group else self.failed_node
        if first or (parent_id and not group) or not self.edges.fails_run(node.id):
            return
        stop = Stop(failure_of(node), cancelled=False, forced=False)
        if group:
            group.rules.failed_node, parent = node.id, state.nodes[parent_id]
            if group.rules.fail_fast and parent.status == WAITING and not parent.stop:
                self.stop(stop, parent)
        else:
            self.failed_node = node.id
            if state.spec.graph.fail_fast and not state.stop:
                self.stop(stop)

    def _drop(self, planned: PlannedNode, node: NodeState, stop: Stop) -> None:
        skip = None
        if (
            node.status == PENDING
            and not node.children
            and (planned.frame or self._scope.top).fail_fast
        ):
            group = self.parents.groups.get(planned.parent)
            skip = self.edges.cut_by(
                planned, group.rules.failed_node if group else self.failed_node
            )
        if skip:
            self.ready.remove(node.id)
            self._journal.edge_states[node.id] = self.edges.states(planned, skip)
            self._journal.skipped(node, *skip)
            self._release(planned)
        else:
            self.cancel(node, stop.error.message)

    def _stop_for(self, node: NodeState) -> Stop | None:
        return stop_for(node.id, self._planned, self._state)
