"""Writes a run's events. Each is masked, applied to the state, and gathered into a batch."""

import hashlib
from collections.abc import Sequence
from typing import TypeAlias

import msgspec

from dagwire.execution.reports import Usage
from dagwire.v1 import events_pb2
from dagwire.v1.graph_pb2 import Budget
from dagwire_server.base.limits import (
    BATCH_BYTES,
    CHILDREN_PER_EVENT,
    ID_CHARS,
    INLINE_VALUE_BYTES,
    QUESTION_BYTES,
)
from dagwire_server.base.masking import Secrets
from dagwire_server.base.values import shorten
from dagwire_server.core.records import Answer, Ending, Error, NodeState, Result, Stop, sealed_id
from dagwire_server.core.sealed import mask_spec, seal_result
from dagwire_server.core.spans import span_above
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import PENDING
from dagwire_server.graph.plan import PlannedNode
from dagwire_server.graph.spec import SUBMITTER, BudgetSpec

# More than the fields that every event has can take, beside its node's id.
_EVENT_BYTES = 96

InboxChanges: TypeAlias = dict[str, events_pb2.WorkflowEvent | None]
"""By node id: the request that it has made, or None if that is no longer open."""

_HoldsOutput = events_pb2.NodeCompleted | events_pb2.NodeFailed | events_pb2.WorkflowCompleted


class Batch(msgspec.Struct, gc=False):
    first_sequence: int
    last_sequence: int
    events: bytes
    """A serialised EventBatch."""


class Journal:
    def __init__(self, state: RunState, secrets: Secrets, values: dict[str, bytes]) -> None:
        self.now = 0
        self.values = values
        """Every value of the run that is kept outside the log, by id."""
        self.batches: list[Batch] = []
        self._state = state
        self._secrets = secrets
        self._has_masked = False
        """Whether anything in the event that is being written has been masked."""
        self._new_values: dict[str, bytes] = {}
        self._inbox: InboxChanges = {}
        self._endings: list[Ending] = []
        self._open_batch()

    def take(self) -> tuple[list[Batch], dict[str, bytes], InboxChanges, list[Ending]]:
        """What was written since the last call: batches, large values, approvals and endings."""
        self._close_batch()
        taken = self.batches, self._new_values, self._inbox, self._endings
        self.batches, self._new_values, self._inbox, self._endings = [], {}, {}, []
        return taken

    def drop_unapplied(self) -> None:
        """Forget an event whose writing was cut short by an exception."""
        del self._batch.events[self._state.sequence + 1 - self._first_sequence :]

    def plan(self) -> bytes:
        """What a new run's log starts with."""
        text, sealed = mask_spec(self._state.spec, self._secrets)
        self._keep_sealed(1, sealed)
        return text

    def run_started(self) -> None:
        graph, event = self._state.spec.graph, self._begin()
        if sealed_id(1) in self.values:
            event.workflow_started.masked = True
        event.workflow_started.node_count = len(graph.nodes)
        if graph.name or self._state.labels:
            event.workflow_started.name = graph.name
            event.workflow_started.labels.update(self._state.labels)
        self._state.apply("workflow_started", "", self.now, event)

    def run_paused(self, requested: bool, message: str = "") -> None:
        event = self._begin()
        event.workflow_paused.requested = requested
        event.workflow_paused.message = self._text(message)
        self._state.apply("workflow_paused", "", self.now, event)

    def run_resumed(self) -> None:
        event = self._begin()
        event.workflow_resumed.SetInParent()
        self._state.apply("workflow_resumed", "", self.now, event)

    def run_retried(self, reset_count: int, budget: BudgetSpec | None, author: str) -> None:
        event = self._begin()
        event.workflow_retried.reset_count, event.workflow_retried.author = reset_count, author
        if budget is not None:
            event.workflow_retried.budget.CopyFrom(Budget(**msgspec.structs.asdict(budget)))
            event.workflow_retried.budget.SetInParent()
        self._state.apply("workflow_retried", "", self.now, event)

    def stopping(self, stop: Stop, node: NodeState | None = None) -> None:
        """Of the run, or of a node and its children."""
        event = self._begin(node.id, node.attempts) if node else self._begin()
        stopping = event.workflow_stopping
        _, stopping.cancelled, stopping.forced, stopping.draining = stop
        self._set_error(stopping.error, stop.error)
        self._state.apply("workflow_stopping", event.node_id, self.now, event)

    def extended(
        self,
        parent: NodeState | None,
        nodes: Sequence[PlannedNode],
        definition: tuple[bytes, bytes] | None = None,
        author: str = "",
    ) -> None:
        """`definition` is what `mask_spec` has made of an open run's extension."""
        for start in range(0, len(nodes), CHILDREN_PER_EVENT):
            some = nodes[start : start + CHILDREN_PER_EVENT]
            event = self._begin(parent.id, parent.attempts) if parent else self._begin()
            extended, mask = event.graph_extended, self._secrets.mask
            for node in some:
                extended.nodes.add(id=node.id, type=node.spec.type, label=mask(node.spec.label))
            if definition and not start:
                self._store(definition[0], extended.stored_definition)
                extended.masked = self._keep_sealed(event.sequence, definition[1])
                extended.author = author
            self._size += extended.ByteSize()
            self._state.apply("graph_extended", event.node_id, self.now, event)

    def run_closed(self) -> None:
        event = self._begin()
        event.graph_extended.closes = True
        self._state.apply("graph_extended", "", self.now, event)

    def spent(self, node: NodeState, attempt: int, usage: Usage) -> None:
        event = self._begin(node.id, attempt)
        event.node_usage.CopyFrom(events_pb2.Usage(**usage._asdict()))
        self._state.apply("node_usage", node.id, self.now, event)

    def run_completed(self, output: bytes, *, masked: bool) -> None:
        event = self._begin()
        self._set_output(event.workflow_completed, output)
        event.workflow_completed.masked = masked or self._has_masked
        self._end_run("workflow_completed", "completed", event)

    def run_failed(self, error: Error, failed_node: str) -> None:
        event = self._begin()
        event.workflow_failed.failed_node = failed_node
        self._set_error(event.workflow_failed.error, error)
        self._end_run("workflow_failed", "failed", event)

    def run_cancelled(self, message: str) -> None:
        event = self._begin()
        event.workflow_cancelled.message = self._text(message)
        self._end_run("workflow_cancelled", "cancelled", event)

    def queued(self, node: NodeState, message: str) -> None:
        event = self._begin(node.id, node.attempts)
        event.node_queued.message = self._text(message)
        self._state.apply("node_queued", node.id, self.now, event)

    def started(self, node: NodeState, idempotent: bool, due: int = 0, worker_id: str = "") -> None:
        event = self._begin(node.id, node.attempts + 1)
        event.node_started.idempotent = idempotent
        if due:
            event.node_started.due_unix_micros = due
        if worker_id:
            event.node_started.worker_id = worker_id
            self._size += 4 * len(worker_id)
        self._state.apply("node_started", node.id, self.now, event)

    def progressed(self, node: NodeState, fraction: float | None, message: str) -> None:
        event = self._begin(node.id, node.attempts)
        event.node_progress.message = self._text(message)
        if fraction is not None:
            event.node_progress.fraction = fraction
        self._state.apply("node_progress", node.id, self.now, event)

    def streamed(self, node: NodeState, channel: str, text: str) -> None:
        """The text comes masked, since only its sender can tell where a secret spans chunks."""
        event = self._begin(node.id, node.attempts)
        event.node_output.channel = self._text(channel, ID_CHARS)
        event.node_output.text = text
        self._size += len(text) if text.isascii() else 4 * len(text)
        self._state.apply("node_output", node.id, self.now, event)

    def retrying(self, node: NodeState, error: Error, due: int, counted: bool) -> None:
        event = self._begin(node.id, node.attempts)
        event.node_retrying.due_unix_micros, event.node_retrying.counted = due, counted
        self._set_error(event.node_retrying.error, error)
        self._end_node("node_retrying", "retried", node, event)

    def completed(
        self, node: NodeState, output: bytes, metadata: bytes = b"", failures: bytes = b""
    ) -> None:
        event = self._begin(node.id, node.attempts)
        if failures:
            completed = event.node_completed
            completed.failures_json = self._place(failures, completed.stored_failures)
        outcome = "completed"
        if node.status == PENDING:
            event.node_completed.supplied, outcome = True, "supplied"
        self._set_output(event.node_completed, output)
        if metadata:
            event.node_completed.metadata_json = self._small_json(metadata)
        if self._has_masked:
            sealed = seal_result(Result(output, None, failures, metadata), self._secrets)
            event.node_completed.masked = self._keep_sealed(event.sequence, sealed)
        self._end_node("node_completed", outcome, node, event)

    def failed(self, node: NodeState, error: Error, output: bytes, metadata: bytes) -> None:
        event = self._begin(node.id, node.attempts)
        self._set_error(event.node_failed.error, error)
        self._set_output(event.node_failed, output)
        event.node_failed.metadata_json = self._small_json(metadata)
        if self._has_masked:
            sealed = seal_result(Result(output, error, b"", metadata), self._secrets)
            event.node_failed.masked = self._keep_sealed(event.sequence, sealed)
        self._end_node("node_failed", "failed", node, event)

    def skipped(self, node: NodeState, message: str, cause_node: str, failed_node: str) -> None:
        event = self._begin(node.id, node.attempts)
        skipped = event.node_skipped
        skipped.message = self._text(message)
        skipped.cause_node, skipped.failed_node = cause_node, failed_node
        self._size += 4 * (len(cause_node) + len(failed_node))
        self._end_node("node_skipped", "skipped", node, event)

    def cancelled(self, node: NodeState, message: str) -> None:
        event = self._begin(node.id, node.attempts)
        event.node_cancelled.message = self._text(message)
        self._end_node("node_cancelled", "cancelled", node, event)

    def reset(self, node: NodeState, drops_children: bool, new_key: bool) -> None:
        event = self._begin(node.id, node.attempts)
        event.node_reset.drops_children, event.node_reset.new_key = drops_children, new_key
        self._state.apply("node_reset", node.id, self.now, event)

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
        request.prompt = self._text(prompt, QUESTION_BYTES)
        request.schema_json = self._small_json(schema)
        request.approvers.extend(map(self._text, approvers))
        if bars_submitter:
            request.barred = self._state.spec.origin.get(SUBMITTER, "")
            request.also_barred.extend(sorted(self._state.authors - {request.barred}))
        request.context_json = self._place(context, request.stored_context)
        self._state.apply("human_approval_request", node.id, self.now, event)
        self._inbox[node.id] = event

    def answered(self, node: NodeState, answer: Answer) -> None:
        event = self._begin(node.id, node.attempts)
        response = event.human_approval_response
        response.approval_id = node.approval.approval_id if node.approval else ""
        response.approved, response.automatic = answer.approved, answer.automatic
        response.responder, response.comment = map(self._text, (answer.responder, answer.comment))
        response.data_json = self._small_json(answer.data_json.encode())
        self._state.apply("human_approval_response", node.id, self.now, event)

    def _end_run(self, kind: str, outcome: str, event: events_pb2.WorkflowEvent) -> None:
        state = self._state
        state.apply(kind, "", self.now, event)
        self._endings.append(Ending(outcome, state.round_time, self.now, state.error))

    def _end_node(
        self, kind: str, outcome: str, node: NodeState, event: events_pb2.WorkflowEvent
    ) -> None:
        state, began = self._state, node.attempt_time
        state.apply(kind, node.id, self.now, event)
        ending = Ending(outcome, began, self.now, node.error, node.id, node.type, node.attempts)
        if (trace := state.spec.trace) and trace.sampled:
            ending.span_above = span_above(state, node.id)
            ending.worker_id = node.assigned.worker_id if began and node.assigned else ""
        self._endings.append(ending)

    def _begin(self, node_id: str = "", attempt: int = 0) -> events_pb2.WorkflowEvent:
        if self._size > BATCH_BYTES:
            self._close_batch()
        self._size += _EVENT_BYTES + 4 * len(node_id)
        state, self._has_masked = self._state, False
        if node_id in state.asking:
            self._inbox[node_id] = None
        return self._add_event(
            run_id=state.run_id,
            sequence=state.sequence + 1,
            time_unix_micros=self.now,
            node_id=node_id,
            attempt=attempt,
        )

    def _set_output(self, payload: _HoldsOutput, text: bytes) -> None:
        payload.output_json = self._place(text, payload.stored_output)

    def _place(self, text: bytes, reference: events_pb2.StoredValue) -> str:
        """Give a value's text for its event or, if it is large, fill in the reference instead."""
        text = self._mask_json(text)
        if len(text) <= INLINE_VALUE_BYTES:
            return text.decode()
        self._store(text, reference)
        return ""

    def _store(self, text: bytes, reference: events_pb2.StoredValue) -> None:
        value_id = hashlib.sha256(text).hexdigest()
        if value_id not in self.values:
            self.values[value_id] = self._new_values[value_id] = text
        reference.value_id, reference.size_bytes = value_id, len(text)

    def _keep_sealed(self, sequence: int, sealed: bytes) -> bool:
        """It goes beside the log, not into it, so that no watcher is sent it."""
        if sealed:
            self.values[sealed_id(sequence)] = self._new_values[sealed_id(sequence)] = sealed
        return bool(sealed)

    def _set_error(self, target: events_pb2.Error, error: Error) -> None:
        target.reason = self._text(error.reason, ID_CHARS)
        target.message = self._text(error.message)
        target.kind = events_pb2.ErrorKind.ValueType(error.kind)

    def _small_json(self, text: bytes) -> str:
        return self._mask_json(text).decode()

    def _mask_json(self, text: bytes) -> bytes:
        if (masked := self._secrets.mask_json(text)) is not text:
            self._has_masked = True
        self._size += len(masked)
        return masked

    def _text(self, text: str, *limit: int) -> str:
        # Masked first: a secret that had been cut in two would not be found.
        self._has_masked |= (masked := self._secrets.mask_message(text)) != text
        text = shorten(masked, *limit)
        self._size += 4 * len(text)
        return text

    def _close_batch(self) -> None:
        if self._state.sequence >= self._first_sequence:
            events = self._batch.SerializeToString()
            self.batches.append(Batch(self._first_sequence, self._state.sequence, events))
            self._open_batch()

    def _open_batch(self) -> None:
        self._batch = events_pb2.EventBatch()
        self._add_event = self._batch.events.add
        self._first_sequence = self._state.sequence + 1
        self._size = 0
