"""A run's state: the fold of its events. Nothing but `apply` changes it."""

from dagwire.execution.reports import ErrorKind, Usage
from dagwire.v1 import engine_pb2, events_pb2
from dagwire_server.core.records import (
    Answer,
    Approval,
    Assigned,
    Error,
    NodeState,
    Stop,
    Stored,
    Value,
    lineage,
    sealed_id,
)
from dagwire_server.core.transitions import (
    CANCELLED,
    COMPLETED,
    FAILED,
    NODE_STATUS_NAMES,
    NODE_TRANSITIONS,
    PENDING,
    RUN_ENDED,
    RUN_STATUS_NAMES,
    RUN_TRANSITIONS,
    RUN_WAITING,
    SETTLED,
    WAITING,
    IllegalTransitionError,
    RunStatus,
)
from dagwire_server.graph.spec import SUBMITTER, BudgetSpec, RunSpec

# Format 1 stored no kinds: its engine went by these reasons.
_FORMAT_1_KINDS = {"REJECTED": ErrorKind.REJECTED, "MAX_ITERATIONS": ErrorKind.EXHAUSTED}


class RunState:
    def __init__(self, run_id: str, spec: RunSpec) -> None:
        self.run_id = run_id
        self.spec = spec
        self.labels = spec.graph.labels | spec.origin
        self.nodes = {
            node.id: NodeState(node.id, node.type, node.label) for node in spec.graph.nodes
        }
        self.unsettled = len(self.nodes)
        self.active = 0
        """How many nodes are running or waiting."""
        self.asking: set[str] = set()
        """The nodes that wait for a person."""
        self.parents: set[str] = set()
        """The nodes that wait for their children."""
        self.started = 0
        self.usage = Usage()
        self.budget = spec.graph.budget
        self.is_open = spec.graph.open
        self.extensions: list[Value] = []
        """What an open run was sent, each a RunSpec."""
        self.sealed_extensions: dict[int, str] = {}
        """By index, for those that were stored masked: the id of the encrypted original."""
        self.sealed_spec = ""
        """If `spec` was stored masked: the id of its encrypted original."""
        self.has_sealed_results = False
        self.added_types: set[str] = set()
        self.authors = {*spec.authors, spec.origin.get(SUBMITTER, "")} - {""}
        """The names of the tokens that have decided what the run does."""
        self.stopping = False
        """Whether the run, or any node, has had a stop."""
        self.last_time = 0
        self.failures: dict[str, None] = {}
        """The nodes that failed or were cancelled before a stop of their scope, in order."""
        self.sequence = 0
        self.status: RunStatus = engine_pb2.RUN_STATUS_UNSPECIFIED
        self.stop: Stop | None = None
        self.output: Value = ""
        self.masked = False
        """Whether a secret in `output` is masked."""
        self.error: Error | None = None
        self.failed_node = ""
        self.start_time = 0
        self.round_time = 0
        """When it started, or was last retried."""
        self.end_time = 0

    def fold(self, batch: bytes) -> None:
        """Apply the events of a stored batch that are new to this state."""
        for event in events_pb2.EventBatch.FromString(batch).events:
            if event.sequence > self.sequence + 1:
                raise IllegalTransitionError(f"the log has no event {self.sequence + 1}")
            if event.sequence > self.sequence:
                kind = event.WhichOneof("kind") or ""
                self.apply(kind, event.node_id, event.time_unix_micros, event)

    def apply(self, kind: str, node_id: str, time: int, event: events_pb2.WorkflowEvent) -> None:
        """The first arguments repeat the event's fields, which are slow to read back."""
        self.last_time = time
        if not node_id:
            self._apply_to_run(kind, time, event)
        elif kind == "node_usage":  # At any time, since a stopped call still has to be paid for.
            self._add_usage(self.nodes[node_id], event.attempt, event.node_usage)
        else:
            self._apply_to_node(kind, node_id, time, event)
        self.sequence += 1

    def _add_usage(self, node: NodeState, attempt: int, usage: events_pb2.Usage) -> None:
        self.usage = self.usage.plus(usage)
        for spender in map(self.nodes.__getitem__, lineage(node.id)):
            spender.usage = spender.usage.plus(usage)
        if attempt == node.attempts:
            node.attempt_usage, node.unpaid_chars = node.attempt_usage.plus(usage), 0

    def _apply_to_node(
        self, kind: str, node_id: str, time: int, event: events_pb2.WorkflowEvent
    ) -> None:
        node = self.nodes[node_id]
        before, (allowed, after) = node.status, NODE_TRANSITIONS[kind]
        if before not in allowed or (
            before == PENDING and after == COMPLETED and not event.node_completed.supplied
        ):
            status = NODE_STATUS_NAMES[before]
            raise IllegalTransitionError(f"{kind} cannot follow {status} in node {node_id!r}")
        if kind == "node_queued":
            node.wait_reason = event.node_queued.message
            return
        node.status, node.wait_reason = after, ""
        if before == WAITING:
            self.asking.discard(node_id)
            self.parents.discard(node_id)
        if kind == "node_started":
            started = event.node_started
            node.attempts += 1
            node.attempt_time = time
            node.error = node.approval = None
            node.idempotent, worker_id = started.idempotent, started.worker_id
            node.assigned = Assigned(worker_id, self.sequence + 1) if worker_id else None
            if before == PENDING:
                node.start_time = time
                self.active += 1
                self.started += 1
            else:
                node.attempt_usage, node.unpaid_chars = Usage(), 0
            if node.children:
                node.status = WAITING
            if due := started.due_unix_micros:
                node.status, node.due = WAITING, due
        elif kind == "node_completed":
            completed = event.node_completed
            node.output = completed.output_json or _stored(completed.stored_output)
            node.metadata = completed.metadata_json
            if completed.masked:
                self._note_sealed(node)
            if node.children or before == PENDING:
                node.failed_items = completed.failures_json or _stored(completed.stored_failures)
        elif kind == "node_reset":
            self._reset(node, event.node_reset.new_key, event.node_reset.drops_children)
        else:
            self._apply_detour(kind, node, event)
        if after in SETTLED:
            node.end_time = time
            self.unsettled -= 1
            self.active -= before != PENDING
        elif node.children and node.status == WAITING:
            self.parents.add(node_id)

    def _note_sealed(self, node: NodeState) -> None:
        node.sealed, self.has_sealed_results = sealed_id(self.sequence + 1), True

    def _reset(self, node: NodeState, new_key: bool, drops_children: bool) -> None:
        generation = node.generation + new_key
        fresh = NodeState(node.id, node.type, node.label, PENDING, node.attempts, generation)
        fresh.usage, fresh.children = node.usage, None if drops_children else node.children
        fresh.is_suspect = node.is_suspect
        self.nodes[node.id] = fresh
        self.failures.pop(node.id, None)
        self.unsettled += 1
        dropped = [*(node.children or ())] if drops_children else []
        while dropped:
            child = self.nodes.pop(dropped.pop())
            self.failures.pop(child.id, None)
            dropped += child.children or ()

    def _append(self, extended: events_pb2.GraphExtended) -> list[str]:
        added = {new.id: NodeState(new.id, new.type, new.label) for new in extended.nodes}
        if not self.nodes.keys().isdisjoint(added):
            raise IllegalTransitionError("a node is added twice")
        self.nodes |= added
        self.unsettled += len(added)
        self.added_types.update(node.type for node in added.values())
        return [*added]

    def _apply_detour(self, kind: str, node: NodeState, event: events_pb2.WorkflowEvent) -> None:
        if kind == "node_output":
            node.unpaid_chars += len(event.node_output.text)
        elif kind == "node_retrying":
            node.error = _error(event.node_retrying.error)
            node.due = event.node_retrying.due_unix_micros
            node.attempt_time = 0
            node.retries_used += event.node_retrying.counted
            node.free_retries += not event.node_retrying.counted
            node.worker_losses += node.error.kind == ErrorKind.WORKER_LOST
            node.is_suspect |= node.may_have_caused(node.error)
        elif kind == "node_failed":
            failed = event.node_failed
            node.error, node.metadata = _error(failed.error), failed.metadata_json
            node.output = failed.output_json or _stored(failed.stored_output)
            node.is_suspect |= node.may_have_caused(node.error)
            if failed.masked:
                self._note_sealed(node)
        elif kind == "node_cancelled":
            node.error = Error("CANCELLED", event.node_cancelled.message)
            node.stopped = bool(self.stop) or any(self.nodes[up].stop for up in lineage(node.id))
        elif kind == "node_skipped":
            node.skip_reason = event.node_skipped.message
            node.failed_upstream = event.node_skipped.failed_node
        elif kind == "human_approval_request":
            asked = event.human_approval_request
            approvers, barred = (
                (*asked.approvers,),
                (*filter(None, [asked.barred]), *asked.also_barred),
            )
            node.approval = Approval(asked.approval_id, asked.schema_json, approvers, barred)
            node.due = asked.due_unix_micros
            self.asking.add(node.id)
        elif kind == "human_approval_response":
            given = event.human_approval_response
            answer = Answer(*(getattr(given, field) for field in Answer._fields))
            node.approval = (node.approval or Approval(given.approval_id))._replace(answer=answer)
        elif kind == "graph_extended":
            node.children = node.children or []
            node.children += self._append(event.graph_extended)
        elif kind == "workflow_stopping":
            node.stop, self.stopping = _stop(event.workflow_stopping), True
        if node.status in (FAILED, CANCELLED):
            parent = node.id.rpartition("/")[0]
            if not (self.nodes[parent].stop if parent else self.stop):
                self.failures[node.id] = None

    def _apply_to_run(self, kind: str, time: int, event: events_pb2.WorkflowEvent) -> None:
        before, (allowed, after) = self.status, RUN_TRANSITIONS[kind]
        if before not in allowed or (after in RUN_ENDED and self.unsettled):
            status = RUN_STATUS_NAMES[before]
            raise IllegalTransitionError(
                f"{kind} cannot follow {status}, with {self.unsettled} nodes unsettled"
            )
        self.status = after
        if kind == "workflow_started":
            self.start_time = self.round_time = time
            if event.workflow_started.masked:
                self.sealed_spec = sealed_id(1)
        elif kind == "workflow_completed":
            completed = event.workflow_completed
            self.output = completed.output_json or _stored(completed.stored_output)
            self.masked = completed.masked
        elif kind == "workflow_paused" and not event.workflow_paused.requested:
            self.status = RUN_WAITING
        elif kind == "workflow_stopping":
            self.stop, self.stopping, self.status = _stop(event.workflow_stopping), True, before
        elif kind == "graph_extended":
            extended, self.status = event.graph_extended, before
            self._append(extended)
            self.is_open = not extended.closes
            self.authors |= {extended.author} - {""}
            if definition := _stored(extended.stored_definition):
                self.extensions.append(definition)
                if extended.masked:
                    self.sealed_extensions[len(self.extensions) - 1] = sealed_id(event.sequence)
        elif kind == "workflow_failed":
            self.error = _error(event.workflow_failed.error)
            self.failed_node = event.workflow_failed.failed_node
        elif kind == "workflow_cancelled":
            self.error = Error("CANCELLED", event.workflow_cancelled.message)
        elif kind == "workflow_retried":
            self.stop, self.error, self.output, self.failed_node = None, None, "", ""
            self.round_time, self.end_time, self.masked = time, 0, False
            self.authors |= {event.workflow_retried.author} - {""}
            if event.workflow_retried.HasField("budget"):
                parts = event.workflow_retried.budget.ListFields()
                self.budget = BudgetSpec(**{field.name: value for field, value in parts})
            self.failures |= {name: None for name, node in self.nodes.items() if node.error}
        if after in RUN_ENDED:
            self.end_time = time


def _stored(reference: events_pb2.StoredValue) -> Value:
    return Stored(reference.value_id, reference.size_bytes) if reference.value_id else ""


def _stop(event: events_pb2.WorkflowStopping) -> Stop:
    return Stop(_error(event.error), event.cancelled, event.forced, event.draining)


def _error(error: events_pb2.Error) -> Error:
    kind = ErrorKind(error.kind) if error.kind else _FORMAT_1_KINDS.get(error.reason)
    return Error(error.reason, error.message, kind or ErrorKind.FAILED)
