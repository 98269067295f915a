"""Writes a run's events. Each is masked, applied to the state, and gathered into a batch."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from dagwire.execution.reports import Usage
from dagwire.v1 import events_pb2
from dagwire.v1.graph_pb2 import Budget
from dagwire_server.base.limits import (
    CHILDREN_PER_EVENT,
    ID_CHARS,
    INLINE_VALUE_BYTES,
    QUESTION_BYTES,
)
from dagwire_server.base.masking import Secrets
from dagwire_server.core import wire
from dagwire_server.core.batches import Batch, Batches
from dagwire_server.core.edges import encode_edges
from dagwire_server.core.payloads import Payloads
from dagwire_server.core.records import (
    Answer,
    Ending,
    Error,
    NodeState,
    Result,
    Stop,
    Stored,
    Wait,
    is_inline,
)
from dagwire_server.core.sealed import mask_spec, seal_result
from dagwire_server.core.spans import span_above
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import (
    CANCELLED,
    COMPLETED,
    FAILED,
    OUTSIDE_WAITS,
    PENDING,
    RUN_CANCELLED,
    RUN_COMPLETED,
    RUN_FAILED,
    RUN_PAUSED,
    RUN_RUNNING,
    RUN_STATUS_NAMES,
    RUN_WAITING,
    RUNNING,
    SKIPPED,
    WAITING,
    NodeStatus,
    RunStatus,
    WaitKind,
)
from dagwire_server.core.values import Values
from dagwire_server.graph.plan import PlannedNode
from dagwire_server.graph.spec import SUBMITTER, BudgetSpec

_LEAVE_OUTPUTS = ("node_completed", "node_failed")

type WaitChanges = dict[str, events_pb2.WorkflowEvent | None]
"""By node id: the event that began an outside wait, or None if that has ended."""


def write_wait(target: events_pb2.Wait, wait: Wait) -> None:
    target.kind = events_pb2.WaitKind.ValueType(wait.kind)
    target.key, target.due_unix_micros = wait.key, wait.due


class Journal:
    def __init__(self, state: RunState, secrets: Secrets, values: Values) -> None:
        self.now = 0
        self.values = values
        self.batches = Batches(values, state.sequence + 1)
        self._payloads = Payloads(secrets, values, self.batches)
        self._node_events = wire.NodeEvents(state.run_id)
        self._state = state
        self._secrets = secrets
        self.edge_states: dict[str, bytes] = {}
        """By node: what became of the edges into it, which its next event will carry."""
        self._first_edges: bytes | None = None
        self._is_spec_sealed = False
        self._outside_waits: WaitChanges = {}
        self._endings: list[Ending] = []

    def take(self) -> tuple[list[Batch], WaitChanges, list[Ending]]:
        """What was written since the last call."""
        taken = self.batches.take(), self._outside_waits, self._endings
        self._outside_waits, self._endings = {}, []
        return taken

    def take_first(self) -> list[Batch]:
        """A run can go on from a prefix of its log only if that needs no rows in `waits`."""
        return [] if self._outside_waits else self.batches.take_first()

    def plan(self, nodes: Iterable[PlannedNode]) -> bytes:
        """What a new run's log starts with."""
        text, sealed = mask_spec(self._state.spec, self._secrets)
        self._state.spec_bytes = len(text)
        self._is_spec_sealed = self._payloads.keep_sealed(1, sealed)
        self._first_edges = encode_edges(nodes, self._secrets)  # A large plan is off the loop now.
        return text

    def run_started(self, nodes: Iterable[PlannedNode]) -> None:
        graph, event = self._state.spec.graph, self._begin()
        started = event.workflow_started
        started.node_count = len(graph.nodes)
        if self._is_spec_sealed:
            started.masked = True
        if graph.name or self._state.labels:
            started.name = graph.name
            started.labels.update(self._state.labels)
        edges, self._first_edges = self._first_edges, None
        if edges := encode_edges(nodes, self._secrets) if edges is None else edges:
            started.edges_json = self._payloads.place_unmasked(edges, started.stored_edges)
        self._to_run("workflow_started", event, RUN_RUNNING)

    def run_paused(self, requested: bool, message: str = "") -> None:
        event = self._begin()
        event.workflow_paused.requested = requested
        event.workflow_paused.message = self._payloads.text(message)
        self._to_run("workflow_paused", event, RUN_PAUSED if requested else RUN_WAITING)

    def run_resumed(self) -> None:
        event = self._begin()
        event.workflow_resumed.SetInParent()
        self._to_run("workflow_resumed", event, RUN_RUNNING)

    def run_retried(self, reset_count: int, budget: BudgetSpec | None, author: str) -> None:
        event = self._begin()
        event.workflow_retried.reset_count, event.workflow_retried.author = reset_count, author
        if budget is not None:
            event.workflow_retried.budget.CopyFrom(Budget(**msgspec.structs.asdict(budget)))
            event.workflow_retried.budget.SetInParent()
        self._to_run("workflow_retried", event, RUN_RUNNING)

    def stopping(self, stop: Stop, node: NodeState | None = None) -> None:
        """Of the run, or of a node and its children."""
        event = self._begin(node.id, node.attempts) if node else self._begin()
        stopping = event.workflow_stopping
        _, stopping.cancelled, stopping.forced, stopping.draining = stop
        self._payloads.set_error(stopping.error, stop.error)
        if node:
            self._to_node("workflow_stopping", node, event, node.status, node.wait)
        else:
            self._to_run("workflow_stopping", event, self._state.status)

    def run_extended(
        self, nodes: Sequence[PlannedNode], definition: tuple[bytes, bytes], author: str
    ) -> None:
        """`definition` is what `mask_spec` has made of the extension."""
        for number, some in enumerate(self._by_event(nodes)):
            event = self._begin()
            extended = self._add_nodes(event, some)
            if not number:
                self._payloads.store(definition[0], extended.stored_definition)
                extended.masked = self._payloads.keep_sealed(event.sequence, definition[1])
                extended.author = author
            self._to_run("graph_extended", event, self._state.status)

    def children_added(
        self,
        parent: NodeState,
        children: Sequence[PlannedNode],
        wait: Wait,
        expansion: events_pb2.Expansion.ValueType,
        max_parallel: int,
    ) -> None:
        for some in self._by_event(children):
            event = self._begin(parent.id, parent.attempts)
            extended = self._add_nodes(event, some)
            extended.expansion, extended.max_parallel = expansion, max_parallel
            self._to_node("graph_extended", parent, event, WAITING, wait)

    def run_closed(self) -> None:
        event = self._begin()
        event.graph_extended.closes = True
        self._to_run("graph_extended", event, self._state.status)

    def spent(self, node: NodeState, attempt: int, usage: Usage) -> None:
        event = self._begin(node.id, attempt)
        event.node_usage.CopyFrom(events_pb2.Usage(**usage._asdict()))
        self._to_node("node_usage", node, event, node.status, node.wait)

    def run_completed(self, output: bytes | Stored, *, masked: bool) -> None:
        event = self._begin()
        self._payloads.set_output(event.workflow_completed, output)
        event.workflow_completed.masked = masked or self._payloads.has_masked
        self._end_run("workflow_completed", event, RUN_COMPLETED)

    def run_failed(self, error: Error, failed_node: str) -> None:
        event = self._begin()
        event.workflow_failed.failed_node = failed_node
        self._payloads.set_error(event.workflow_failed.error, error)
        self._end_run("workflow_failed", event, RUN_FAILED)

    def run_cancelled(self, message: str) -> None:
        event = self._begin()
        event.workflow_cancelled.message = self._payloads.text(message)
        self._end_run("workflow_cancelled", event, RUN_CANCELLED)

    def queued(self, node: NodeState, message: str) -> None:
        event = self._begin(node.id, node.attempts)
        event.node_queued.message = self._payloads.text(message)
        self._to_node("node_queued", node, event, node.status, node.wait)

    def started(
        self, node: NodeState, idempotent: bool, wait: Wait | None = None, worker_id: str = ""
    ) -> None:
        state = self._state
        if node.status == PENDING and not wait:
            fields = wire.start_of(node.attempts + 1, idempotent, worker_id)
            if states := self.edge_states.pop(node.id, None):
                fields = wire.with_edge_states(fields, states)
            framed = self._node_events.framed(state.sequence + 1, self.now, node.id, fields)
            state.apply_start(node, self.now, idempotent, worker_id)
            self.batches.add(framed)
            return
        event = self._begin(node.id, node.attempts + 1)
        event.node_started.idempotent = idempotent
        if wait and wait.kind == WaitKind.TIMER:
            event.node_started.due_unix_micros = wait.due
        if worker_id:
            event.node_started.worker_id = worker_id
        self._to_node("node_started", node, event, WAITING if wait else RUNNING, wait)

    def progressed(self, node: NodeState, fraction: float | None, message: str) -> None:
        event = self._begin(node.id, node.attempts)
        event.node_progress.message = self._payloads.text(message)
        if fraction is not None:
            event.node_progress.fraction = fraction
        self._to_node("node_progress", node, event, RUNNING)

    def streamed(self, node: NodeState, channel: str, text: str) -> None:
        """The text comes masked, since only its sender can tell where a secret spans chunks."""
        event = self._begin(node.id, node.attempts)
        event.node_output.channel = self._payloads.text(channel, ID_CHARS)
        event.node_output.text = text
        self._to_node("node_output", node, event, RUNNING)

    def retrying(
        self, node: NodeState, left: Result, traceback: str, due: int, *, counted: bool
    ) -> None:
        event = self._begin(node.id, node.attempts)
        retrying = event.node_retrying
        retrying.due_unix_micros, retrying.counted = due, counted
        self._payloads.set_failure(retrying, left, traceback)
        retrying.masked = self._payloads.has_masked
        self._end_node(
            "node_retrying", "retried", node, event, WAITING, Wait(WaitKind.BACKOFF, "", due)
        )
        self._endings[-1].metadata = self._secrets.mask_json(left.metadata)

    def completed(
        self, node: NodeState, output: bytes | Stored, metadata: bytes = b"", failures: bytes = b""
    ) -> None:
        secrets, state = self._secrets, self._state
        if (
            node.status == RUNNING
            and type(output) is bytes
            and 0 < len(output) <= INLINE_VALUE_BYTES
            and secrets.mask_json(output) is output
            and not (failures or (metadata and secrets.mask_json(metadata) is not metadata))
        ):
            fields = wire.completion_of(node.attempts, output, metadata)
            framed = self._node_events.framed(state.sequence + 1, self.now, node.id, fields)
            state.apply_completion(node, self.now, output.decode(), metadata.decode())
            if state.has_references and isinstance(node.output, Stored):
                self._hold_logged(node.output, output)
            self.batches.add(framed)
            self._note_ending("completed", node, node.attempt_time)
            return
        event = self._begin(node.id, node.attempts)
        completed, outcome = event.node_completed, "completed"
        if failures:
            completed.failures_json = self._payloads.place(failures, completed.stored_failures)
        if node.status == PENDING:
            completed.supplied, outcome = True, "supplied"
        self._payloads.set_output(completed, output)
        if metadata:
            completed.metadata_json = self._payloads.small_json(metadata)
        if self._payloads.has_masked:
            sealed = seal_result(Result(output, None, failures, metadata), self._secrets)
            completed.masked = self._payloads.keep_sealed(event.sequence, sealed)
        self._end_node("node_completed", outcome, node, event, COMPLETED)

    def failed(
        self,
        node: NodeState,
        error: Error,
        output: bytes | Stored,
        metadata: bytes,
        traceback: str = "",
    ) -> None:
        event, left = self._begin(node.id, node.attempts), Result(output, error, b"", metadata)
        self._payloads.set_failure(event.node_failed, left, traceback)
        event.node_failed.metadata_json = self._payloads.small_json(metadata)
        if self._payloads.has_masked:
            sealed = seal_result(left, self._secrets)
            event.node_failed.masked = self._payloads.keep_sealed(event.sequence, sealed)
        self._end_node("node_failed", "failed", node, event, FAILED)

    def skipped(self, node: NodeState, message: str, cause_node: str, failed_node: str) -> None:
        event = self._begin(node.id, node.attempts)
        skipped = event.node_skipped
        skipped.message = self._payloads.text(message)
        skipped.cause_node, skipped.failed_node = cause_node, failed_node
        self._end_node("node_skipped", "skipped", node, event, SKIPPED)

    def cancelled(self, node: NodeState, message: str) -> None:
        event = self._begin(node.id, node.attempts)
        event.node_cancelled.message = self._payloads.text(message)
        self._end_node("node_cancelled", "cancelled", node, event, CANCELLED)

    def reset(self, node: NodeState, drops_children: bool, new_key: bool) -> None:
        event = self._begin(node.id, node.attempts)
        event.node_reset.drops_children, event.node_reset.new_key = drops_children, new_key
        self._to_node("node_reset", node, event, PENDING)

    def asked(
        self,
        node: NodeState,
        prompt: str,
        context: bytes,
        schema: bytes,
        approvers: list[str],
        bars_submitter: bool,
        due: int,
    ) -> None:
        event = self._begin(node.id, node.attempts)
        request = event.human_approval_request
        request.approval_id, request.due_unix_micros = str(event.sequence), due
        request.prompt = self._payloads.text(prompt, QUESTION_BYTES)
        request.schema_json = self._payloads.small_json(schema)
        request.approvers.extend(map(self._payloads.text, approvers))
        if bars_submitter:
            request.barred = self._state.spec.origin.get(SUBMITTER, "")
            request.also_barred.extend(sorted(self._state.authors - {request.barred}))
        request.context_json = self._payloads.place(context, request.stored_context)
        wait = Wait(WaitKind.PERSON, request.approval_id, due)
        self._to_node("human_approval_request", node, event, WAITING, wait)

    def answered(self, node: NodeState, answer: Answer) -> None:
        event = self._begin(node.id, node.attempts)
        response = event.human_approval_response
        response.approval_id = node.approval.approval_id if node.approval else ""
        response.approved, response.automatic = answer.approved, answer.automatic
        response.responder, response.comment = map(
            self._payloads.text, (answer.responder, answer.comment)
        )
        response.data_json = self._payloads.small_json(answer.data_json.encode())
        self._to_node("human_approval_response", node, event, RUNNING)

    def _end_run(self, kind: str, event: events_pb2.WorkflowEvent, status: RunStatus) -> None:
        self._to_run(kind, event, status)
        state = self._state
        self._endings.append(
            Ending(RUN_STATUS_NAMES[status], state.round_time, self.now, state.error)
        )

    def _end_node(
        self,
        kind: str,
        outcome: str,
        node: NodeState,
        event: events_pb2.WorkflowEvent,
        status: NodeStatus,
        wait: Wait | None = None,
    ) -> None:
        began = node.attempt_time
        self._to_node(kind, node, event, status, wait)
        self._note_ending(outcome, node, began)

    def _note_ending(self, outcome: str, node: NodeState, began: int) -> None:
        ending = Ending(outcome, began, self.now, node.error, node.id, node.type, node.attempts)
        if (trace := self._state.spec.trace) and trace.sampled:
            ending.span_above = span_above(self._state, node.id)
            ending.worker_id = node.assigned.worker_id if began and node.assigned else ""
        self._endings.append(ending)

    def _hold_logged(self, output: Stored, text: bytes) -> None:
        self.values.hold(output.value_id, text)
        self.batches.logged.append(output.value_id)

    def _begin(self, node_id: str = "", attempt: int = 0) -> events_pb2.WorkflowEvent:
        self._payloads.has_masked = False
        # Setting fields one by one is quicker than passing them as keywords.
        event = events_pb2.WorkflowEvent()
        event.run_id = self._state.run_id
        event.sequence = self._state.sequence + 1
        event.time_unix_micros = self.now
        if node_id:
            event.node_id, event.attempt = node_id, attempt
        return event

    def _to_run(self, kind: str, event: events_pb2.WorkflowEvent, status: RunStatus) -> None:
        event.run_status = status
        self._state.apply_to_run(kind, self.now, event, status)
        self.batches.add(wire.framed(event))

    def _to_node(
        self,
        kind: str,
        node: NodeState,
        event: events_pb2.WorkflowEvent,
        status: NodeStatus,
        wait: Wait | None = None,
    ) -> None:
        event.node_status, waited = status, node.wait
        if node.status == PENDING and (states := self.edge_states.pop(node.id, None)):
            event.edge_states.extend(map(events_pb2.EdgeState.ValueType, states))
            if status == PENDING:  # It only queues, and the event that moves it says them again.
                self.edge_states[node.id] = states
        if wait:
            write_wait(event.wait, wait)
        self._state.apply_to_node(kind, node, self.now, event, status, wait)
        if kind in _LEAVE_OUTPUTS and isinstance(node.output, Stored) and is_inline(node.output):
            self._hold_logged(node.output, getattr(event, kind).output_json.encode())
        self.batches.add(wire.framed(event))
        if wait != waited:
            if wait and wait.kind in OUTSIDE_WAITS:
                self._outside_waits[node.id] = event
            elif waited and waited.kind in OUTSIDE_WAITS:
                self._outside_waits[node.id] = None

    def _by_event(self, nodes: Sequence[PlannedNode]) -> Iterator[Sequence[PlannedNode]]:
        """A run cannot go on from a log that has only some of these nodes."""
        for start in range(0, len(nodes), CHILDREN_PER_EVENT):
            if start:
                self.batches.keep_together()
            yield nodes[start : start + CHILDREN_PER_EVENT]

    def _add_nodes(
        self, event: events_pb2.WorkflowEvent, nodes: Sequence[PlannedNode]
    ) -> events_pb2.GraphExtended:
        extended, mask = event.graph_extended, self._secrets.mask
        for node in nodes:
            extended.nodes.add(id=node.id, type=node.spec.type, label=mask(node.spec.label))
        if edges := encode_edges(nodes, self._secrets):
            extended.edges_json = self._payloads.place_unmasked(edges, extended.stored_edges)
        return extended
