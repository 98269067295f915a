"""Grows a run: asks each parent for children, gives those their turns, and ends the parent."""

from collections import deque
from typing import Protocol

from dagwire_server.base.limits import (
    over_limit,
)
from dagwire_server.core.attempts import Attempts
from dagwire_server.core.children.expander import Expander
from dagwire_server.core.children.group import ChildGroup
from dagwire_server.core.children.replay import ReplayError, next_children
from dagwire_server.core.ending import failure_of
from dagwire_server.core.journal import Journal
from dagwire_server.core.records import Error, NodeState, Result, Stop
from dagwire_server.core.stops import stop_for
from dagwire_server.core.transitions import (
    COMPLETED,
)
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.plan import PlannedNode


class Scheduling(Protocol):
    """What parents need of their run's scheduler."""

    unblocked: deque[str]
    blockers: dict[str, int]

    def follow_up(self, node: NodeState) -> None: ...

    def stop(self, stop: Stop, parent: NodeState | None = None) -> None: ...


class Parents:
    def __init__(
        self,
        scheduler: Scheduling,
        planned: dict[str, PlannedNode],
        expander: Expander,
        journal: Journal,
        attempts: Attempts,
    ) -> None:
        self.groups: dict[str, ChildGroup] = {}
        """By parent, until that has released its successors."""
        self._scheduler = scheduler
        self._planned = planned
        self._expander = expander
        self._state = expander.state
        self._journal = journal
        self._attempts = attempts

    def release(self, planned: PlannedNode) -> None:
        """For a parent or a child that has settled, and has had its turn."""
        if planned.grows:
            self.groups.pop(planned.id, None)
        if not planned.parent:
            return
        group = self.groups[planned.parent]
        group.unreleased -= 1
        # Nothing reads the plan of a completed item or iteration, and a retry makes it again.
        is_copy = group.makes_copies and not (
            planned.grows or planned.successors or planned.upstream
        )
        if is_copy and self._state.nodes[planned.id].status == COMPLETED:
            del self._planned[planned.id]
        if group.held:
            self._unblock_children(group)
        if not group.unreleased:
            self._scheduler.unblocked.append(planned.parent)

    def grow(self, planned: PlannedNode, node: NodeState) -> None:
        group = self.group(planned)
        # Checked on every visit: timers only fire when no node is ready, which may be never.
        if node.wait and 0 < node.wait.due <= self._journal.now and not node.stop:
            limit_ms = group.time_limit_ms
            error = Error("TIMEOUT", f"it took longer than its limit of {limit_ms:,.0f} ms")
            self._scheduler.stop(Stop(error, cancelled=False, forced=False), node)
        stop = (
            (node.stop or stop_for(node.id, self._planned, self._state))
            if self._state.stopping
            else None
        )
        goes_on = not (stop or group.is_joining) and self._attempts.pacing.may_grow(
            node, group.unreleased
        )
        step = group.step() if goes_on else None
        if isinstance(step, list):
            self._add_children(node, group, step)
        self._unblock_children(group, everyone=bool(stop))
        if stop and not group.unreleased:
            self._end_stopped(node, stop)
        elif isinstance(step, Result):
            self._attempts.conclude(node, step)
            self._scheduler.follow_up(node)

    def _add_children(
        self, node: NodeState, group: ChildGroup, children: list[PlannedNode]
    ) -> None:
        count = len(self._state.nodes) + len(children)
        limit = self._expander.compiler.limits.nodes_per_run
        if count <= limit:
            is_first, wait = not node.wait, group.wait_from(node.start_time)
            self._journal.children_added(node, children, wait, group.expansion, group.max_parallel)
            if is_first:
                self._attempts.timers.add(node)
            self._adopt(group, children)
            self._scheduler.unblocked.append(node.id)
            return
        error = Error("LIMIT_EXCEEDED", over_limit("the node count", count, limit, "nodes_per_run"))
        if node.children:
            self._scheduler.stop(Stop(error, cancelled=False, forced=False), node)
        else:
            self._attempts.conclude(node, Result(error=error))
            self._scheduler.follow_up(node)

    def _end_stopped(self, node: NodeState, stop: Stop) -> None:
        if stop is node.stop and not stop.cancelled:
            self._attempts.conclude(node, Result(error=self._unmasked(node, stop.error)))
        else:
            self._journal.cancelled(node, stop.error.message)
        self._scheduler.follow_up(node)

    def _unmasked(self, parent: NodeState, error: Error) -> Error:
        """The error of a stop is read from the log, where that of a failed child is masked."""
        child = self._state.nodes.get(self.groups[parent.id].rules.failed_node)
        if not (child and child.sealed and error.origin_node == failure_of(child).origin_node):
            return error
        try:
            return failure_of(child, self._expander.scope.error(child))
        except EvaluationError as lost:
            return Error(lost.reason, str(lost))

    def group(self, planned: PlannedNode) -> ChildGroup:
        if planned.id not in self.groups:
            self.groups[planned.id] = ChildGroup(self._expander, planned)
        return self.groups[planned.id]

    def _adopt(self, group: ChildGroup, children: list[PlannedNode]) -> None:
        group.adopt(children)
        for child in children:
            self._planned[child.id] = child
            self._scheduler.blockers[child.id] = len(child.upstream) or 1

    def _unblock_children(self, group: ChildGroup, *, everyone: bool = False) -> None:
        for child_id in group.take_due(everyone=everyone):
            self._scheduler.blockers[child_id] = 0
            self._scheduler.unblocked.append(child_id)

    def replay_children(self) -> None:
        """Make again the children that the state has, and add them to the plan."""
        # Parents come before their children, and a completed one is never looked into again.
        for node in self._state.nodes.values():
            if node.children and node.status != COMPLETED and node.id in self._planned:
                group = self.group(self._planned[node.id])
                while group.size < len(node.children):
                    children = next_children(group, node.id)
                    if children[-1].id not in self._state.nodes:
                        raise ReplayError(node.id, Error("INTERNAL", "the log has others"))
                    self._adopt(group, children)
