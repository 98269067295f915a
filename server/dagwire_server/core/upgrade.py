"""Rewrites a log of format 1, whose events gave no statuses, waits, edges or error kinds."""

from collections.abc import Iterable
from contextlib import suppress

from dagwire.execution.reports import ErrorKind
from dagwire.v1 import events_pb2 as pb
from dagwire_server.base.limits import INLINE_VALUE_BYTES
from dagwire_server.base.masking import NO_SECRETS
from dagwire_server.base.values import quote
from dagwire_server.core import transitions as to
from dagwire_server.core.children.expander import Expander
from dagwire_server.core.children.replay import Replay, ReplayError
from dagwire_server.core.edges import encode_edges
from dagwire_server.core.journal import write_wait
from dagwire_server.core.records import NodeState, Wait
from dagwire_server.core.routing import EdgeEvaluator, Skip
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import WaitKind
from dagwire_server.core.values import Values
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.plan import Plan, PlannedNode

_NODE_STATUSES = {
    "human_approval_response": to.RUNNING,
    "node_completed": to.COMPLETED,
    "node_failed": to.FAILED,
    "node_skipped": to.SKIPPED,
    "node_cancelled": to.CANCELLED,
    "node_reset": to.PENDING,
    "node_started": to.RUNNING,
}
_RUN_STATUSES = {
    "workflow_started": to.RUN_RUNNING,
    "workflow_resumed": to.RUN_RUNNING,
    "workflow_retried": to.RUN_RUNNING,
    "workflow_completed": to.RUN_COMPLETED,
    "workflow_failed": to.RUN_FAILED,
    "workflow_cancelled": to.RUN_CANCELLED,
}
# The engine of format 1 went by these reasons.
_KINDS = {
    "REJECTED": ErrorKind.REJECTED,
    "MAX_ITERATIONS": ErrorKind.EXHAUSTED,
    "TIMEOUT": ErrorKind.TIMED_OUT,
    "INTERRUPTED": ErrorKind.INTERRUPTED,
    "NOT_STARTED": ErrorKind.NOT_STARTED,
    "CANCELLED": ErrorKind.CANCELLED,
}


class Upgrade:
    """Give it a run's batches in their order. Every event keeps its sequence and its content."""

    def __init__(self, plan: Plan, state: RunState, values: Values, compiler: Compiler) -> None:
        """`plan` is that of `whole_spec`, and `state` has had no event yet."""
        self.outside_waits: dict[str, pb.WorkflowEvent] = {}
        self._plan = plan
        self._state = state
        self._scope = scope = RunScope(state, values, NO_SECRETS, compiler.limits.value_bytes)
        self._replay = Replay(plan.nodes, Expander(state, scope, compiler, plan.spec.templates))
        self._edges = EdgeEvaluator(plan, state, scope)

    def batch(self, stored: bytes) -> bytes:
        batch = pb.EventBatch.FromString(stored)
        for event in batch.events:
            kind = event.WhichOneof("kind") or ""
            if "error" in (payload := getattr(event, kind)).DESCRIPTOR.fields_by_name:
                self._classify(payload.error, self._state.nodes.get(event.node_id))
            if event.node_id:
                self._node_event(kind, self._state.nodes[event.node_id], event)
            else:
                self._run_event(kind, event)
            self._state.apply(event)
        return batch.SerializeToString()

    def _run_event(self, kind: str, event: pb.WorkflowEvent) -> None:
        event.run_status = _RUN_STATUSES.get(kind, self._state.status)
        if kind == "workflow_paused":
            event.run_status = to.RUN_PAUSED if event.workflow_paused.requested else to.RUN_WAITING
        elif kind == "workflow_started":
            self._list_edges(event.workflow_started, map(self._plan.nodes.get, self._state.nodes))
        elif kind == "graph_extended":
            added = (self._plan.nodes.get(new.id) for new in event.graph_extended.nodes)
            self._list_edges(event.graph_extended, added)
        elif kind == "workflow_retried":
            self._scope.forget_results()
            self._edges = EdgeEvaluator(self._plan, self._state, self._scope)

    def _node_event(self, kind: str, node: NodeState, event: pb.WorkflowEvent) -> None:
        if node.status == to.PENDING and kind not in ("node_cancelled", "node_usage"):
            self._decide_edges(node, event)
        if kind == "graph_extended":
            self._describe_children(node, event.graph_extended)
        elif event.node_reset.drops_children:
            self._replay.forget(node.id)
        wait = self._wait_after(kind, node, event)
        event.node_status = to.WAITING if wait else _NODE_STATUSES.get(kind, node.status)
        if wait:
            write_wait(event.wait, wait)
        if kind == "human_approval_request":
            self.outside_waits[node.id] = event
        elif wait != node.wait:
            self.outside_waits.pop(node.id, None)

    def _wait_after(self, kind: str, node: NodeState, event: pb.WorkflowEvent) -> Wait | None:
        if kind == "node_retrying":
            return Wait(WaitKind.BACKOFF, "", event.node_retrying.due_unix_micros)
        if kind == "human_approval_request":
            asked = event.human_approval_request
            return Wait(WaitKind.PERSON, asked.approval_id, asked.due_unix_micros)
        if due := event.node_started.due_unix_micros:
            return Wait(WaitKind.TIMER, "", due)
        if kind == "graph_extended" or (kind == "node_started" and node.children):
            with suppress(ReplayError):
                start_time = node.start_time or event.time_unix_micros
                return self._replay.group(node.id).wait_from(start_time)
            return Wait(WaitKind.CHILDREN)
        return None if kind in _NODE_STATUSES else node.wait

    def _describe_children(self, parent: NodeState, extended: pb.GraphExtended) -> None:
        # Children that this server cannot make again are listed without edges.
        with suppress(ReplayError):
            group = self._replay.group(parent.id)
            while any(new.id not in self._plan.nodes for new in extended.nodes):
                self._replay.advance(parent.id)
            extended.expansion, extended.max_parallel = group.expansion, group.max_parallel
            self._list_edges(extended, (self._plan.nodes[new.id] for new in extended.nodes))

    def _decide_edges(self, node: NodeState, event: pb.WorkflowEvent) -> None:
        planned, nodes = self._plan.nodes.get(node.id), self._state.nodes
        if not (planned and (planned.upstream or planned.follows)):
            return
        if all(nodes[source].status in to.SETTLED for source in planned.upstream):
            with suppress(EvaluationError):
                self._edges.decide(planned)
        skip = Skip("", event.node_skipped.cause_node) if event.HasField("node_skipped") else None
        event.edge_states.extend(map(pb.EdgeState.ValueType, self._edges.states(planned, skip)))

    def _list_edges(
        self, payload: pb.WorkflowStarted | pb.GraphExtended, nodes: Iterable[PlannedNode | None]
    ) -> None:
        edges = encode_edges(filter(None, nodes), NO_SECRETS)
        if len(edges) <= INLINE_VALUE_BYTES:
            payload.edges_json = edges.decode()
        else:
            stored = payload.stored_edges
            stored.value_id, stored.size_bytes = self._scope.values.store(edges)

    def _classify(self, error: pb.Error, node: NodeState | None) -> None:
        kind = _KINDS.get(error.reason, ErrorKind.FAILED)
        if kind == ErrorKind.TIMED_OUT and (not node or node.children):
            kind = ErrorKind.FAILED  # Only an attempt times out; a deadline stops what is under it.
        elif kind == ErrorKind.TIMED_OUT and node and node.waits_for(WaitKind.PERSON):
            kind = ErrorKind.UNANSWERED
        error.kind = pb.ErrorKind.ValueType(kind)
        for child_id in (node.children or ()) if node else self._state.failures:
            if cause := self._state.nodes[child_id].error:
                origin = cause.origin_node or child_id
                if error.message.startswith(f"node {quote(origin)} "):
                    error.origin_node, error.kind = origin, pb.ErrorKind.ValueType(cause.kind)
