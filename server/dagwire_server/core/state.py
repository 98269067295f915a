"""A run's state: the fold of its events. Nothing but applying an event changes it."""

from collections import defaultdict
from sys import intern

from dagwire.execution.reports import ErrorKind, Usage
from dagwire.v1 import events_pb2
from dagwire_server.base.limits import NODE_BYTES, RESIDENT_OUTPUT_BYTES, SHORT_OUTPUT_CHARS
from dagwire_server.core.records import (
    Answer,
    Approval,
    Assigned,
    Error,
    NodeState,
    Stop,
    Stored,
    Value,
    Wait,
    cancellation,
    lineage,
    logged,
    sealed_id,
    size_of,
)
from dagwire_server.core.transitions import (
    CANCELLED,
    COMPLETED,
    FAILED,
    NODE_TRANSITIONS,
    PENDING,
    RUN_ENDED,
    RUN_NEW,
    RUN_STATUS_NAMES,
    RUN_TRANSITIONS,
    RUNNING,
    SETTLED,
    WAITING,
    IllegalTransitionError,
    NodeStatus,
    Phase,
    RunStatus,
    WaitKind,
    phase_name,
)
from dagwire_server.graph.spec import FORKED_FROM, SUBMITTER, BudgetSpec, RunSpec

_NO_USAGE = Usage()
_SPEC_FACTOR = 8
"""A document takes about this many times its size once it is decoded."""


class RunState:
    # An ordinary instance with over 30 attributes is slow to make and to read.
    __slots__ = (
        "__weakref__",
        "active", "added_types", "authors", "budget", "end_time", "error", "extensions",
        "failed_node", "failures", "has_references", "has_sealed_results", "is_open", "labels",
        "last_time", "masked", "nodes", "output", "round_time", "run_id", "sealed_extensions",
        "sealed_spec", "sequence", "spec", "spec_bytes", "start_time", "started", "status", "stop",
        "stopping", "text_bytes", "unsettled", "usage", "waiting", "was_retried",
    )  # fmt: skip

    def __init__(self, run_id: str, spec: RunSpec, spec_bytes: int = 0) -> None:
        self.run_id = run_id
        self.spec = spec
        self.spec_bytes = spec_bytes
        """Of the text of its plan and its extensions."""
        self.labels = spec.graph.labels | spec.origin
        self.nodes = {
            node.id: NodeState(node.id, node.type, node.label) for node in spec.graph.nodes
        }
        self.unsettled = len(self.nodes)
        self.active = 0
        """How many nodes are running or waiting."""
        self.waiting: defaultdict[WaitKind, set[str]] = defaultdict(set)
        """The nodes that wait, by what they wait for."""
        self.started = 0
        self.usage = _NO_USAGE
        self.budget = spec.graph.budget
        self.is_open = spec.graph.open
        self.extensions: list[Value] = []
        """What an open run was sent, each a RunSpec."""
        self.sealed_extensions: dict[int, str] = {}
        """By index, for those that were stored masked: the id of the encrypted original."""
        self.sealed_spec = ""
        """If `spec` was stored masked: the id of its encrypted original."""
        self.has_sealed_results = False
        self.has_references = False
        """Whether any node's output is not in the state itself."""
        self.text_bytes = 0
        """Of the outputs, metadata and errors that it has taken in."""
        self.added_types: set[str] = set()
        self.authors = {*spec.authors, spec.origin.get(SUBMITTER, "")}
        """The names of the tokens that have decided what the run does."""
        self.authors.discard("")
        self.stopping = False
        """Whether the run, or any node, has had a stop."""
        self.last_time = 0
        self.failures: dict[str, None] = {}
        """The nodes that failed or were cancelled before a stop of their scope, in order."""
        self.sequence = 0
        self.status: RunStatus = RUN_NEW
        self.stop: Stop | None = None
        self.output: Value = ""
        self.masked = False
        """Whether a secret in `output` is masked."""
        self.error: Error | None = None
        self.failed_node = ""
        self.start_time = 0
        self.round_time = 0
        """When it started, or was last retried."""
        self.was_retried = False
        self.end_time = 0

    @property
    def is_in_order(self) -> bool:
        """Only a retry or a fork completes a node before its sources have settled."""
        return not (self.was_retried or FORKED_FROM in self.spec.origin)

    @property
    def size_bytes(self) -> int:
        """About what it takes in memory."""
        return len(self.nodes) * NODE_BYTES + self.text_bytes + _SPEC_FACTOR * self.spec_bytes

    def fold(self, batch: bytes) -> None:
        """Apply the events of a stored batch that are new to this state."""
        for event in events_pb2.EventBatch.FromString(batch).events:
            if event.sequence > self.sequence + 1:
                raise IllegalTransitionError(f"the log has no event {self.sequence + 1}")
            if event.sequence > self.sequence:
                self.apply(event)

    def apply(self, event: events_pb2.WorkflowEvent) -> None:
        kind, time = event.WhichOneof("kind") or "", event.time_unix_micros
        if not (node_id := event.node_id):
            self.apply_to_run(kind, time, event, event.run_status)
            return
        status, wait = event.node_status, None
        if status == WAITING:
            wait = Wait(WaitKind(event.wait.kind), event.wait.key, event.wait.due_unix_micros)
        self.apply_to_node(kind, self.nodes[node_id], time, event, status, wait)

    def _add_usage(self, node: NodeState, attempt: int, usage: events_pb2.Usage) -> None:
        self.usage = self.usage.plus(usage)
        for spender in lineage(self.nodes, node.id):
            spender.usage = spender.usage.plus(usage)
        if attempt == node.attempts:
            node.attempt_usage, node.unpaid_chars = node.attempt_usage.plus(usage), 0

    def apply_to_node(
        self,
        kind: str,
        node: NodeState,
        time: int,
        event: events_pb2.WorkflowEvent,
        status: NodeStatus,
        wait: Wait | None,
    ) -> None:
        """The other arguments repeat the event's fields, which are slow to read back."""
        before, waited = node.status, node.wait
        phase: Phase = waited.kind.name if waited else before
        if (kind, phase, wait.kind.name if wait else status) not in NODE_TRANSITIONS:
            raise IllegalTransitionError(
                f"{kind} cannot follow {phase_name(phase)} in node {node.id!r}"
            )
        self.last_time = time
        node.wait = wait
        if waited:
            self.waiting[waited.kind].discard(node.id)
        if wait:
            self.waiting[wait.kind].add(node.id)
        if kind == "node_started":
            started = event.node_started
            self.apply_start(node, time, started.idempotent, started.worker_id)
            node.status = status
        elif kind == "node_completed":
            completed = event.node_completed
            if completed.masked:
                self._note_sealed(node)
            if node.children or before == PENDING:
                failures = completed.failures_json
                node.failed_items = failures or stored_value(completed.stored_failures)
            output = completed.output_json or stored_value(completed.stored_output)
            self.apply_completion(node, time, output, completed.metadata_json)
        else:
            node.status = status
            self._apply_rarer(kind, node, event)
            if status in SETTLED and status != before:
                node.end_time, node.wait_reason = time, ""
                self.unsettled -= 1
                self.active -= before != PENDING
                if status in (FAILED, CANCELLED) and not (
                    self.nodes[node.parent].stop if node.parent else self.stop
                ):
                    self.failures[node.id] = None
            self.sequence += 1

    def apply_start(self, node: NodeState, time: int, idempotent: bool, worker_id: str) -> None:
        """A NodeStarted that is known to be legal."""
        self.sequence += 1
        if node.status == PENDING:
            node.start_time = time
            self.active += 1
            self.started += 1
        else:
            node.attempt_usage, node.unpaid_chars = _NO_USAGE, 0
            node.error = node.approval = node.assigned = None
        node.status, node.idempotent, node.wait_reason = RUNNING, idempotent, ""
        node.attempts += 1
        node.attempt_time = self.last_time = time
        if worker_id:
            node.assigned = Assigned(worker_id, self.sequence)

    def apply_completion(self, node: NodeState, time: int, output: Value, metadata: str) -> None:
        """A NodeCompleted that is known to be legal."""
        self._keep_result(node, output, metadata)
        self.sequence += 1
        self.unsettled -= 1
        if node.status != PENDING:
            self.active -= 1
        node.status, node.wait_reason = COMPLETED, ""
        node.end_time = self.last_time = time

    def _keep_result(self, node: NodeState, output: Value, metadata: str) -> None:
        if not isinstance(output, str):
            node.output, self.has_references = output, True
        elif self.text_bytes > RESIDENT_OUTPUT_BYTES and _may_leave(node, output):
            node.output, self.has_references = logged(self.run_id, self.sequence + 1, output), True
        else:
            node.output = output
            self.text_bytes += len(output)
        if metadata:
            node.metadata = metadata
            self.text_bytes += len(metadata)

    def _note_sealed(self, node: NodeState) -> None:
        node.sealed, self.has_sealed_results = sealed_id(self.sequence + 1), True

    def _reset(self, node: NodeState, new_key: bool, drops_children: bool) -> None:
        generation = node.generation + new_key
        fresh = NodeState(node.id, node.type, node.label, PENDING, node.attempts, generation)
        fresh.usage, fresh.children = node.usage, None if drops_children else node.children
        fresh.is_suspect, fresh.parent = node.is_suspect, node.parent
        self.nodes[node.id] = fresh
        self.failures.pop(node.id, None)
        self.unsettled += 1
        dropped = [*(node.children or ())] if drops_children else []
        while dropped:
            child = self.nodes.pop(dropped.pop())
            self.failures.pop(child.id, None)
            dropped += child.children or ()

    def _append(self, extended: events_pb2.GraphExtended, parent: str) -> list[str]:
        added = {
            (node_id := new.id): NodeState(node_id, intern(new.type), new.label, parent=parent)
            for new in extended.nodes
        }
        if not self.nodes.keys().isdisjoint(added):
            raise IllegalTransitionError("a node is added twice")
        self.nodes |= added
        self.unsettled += len(added)
        self.added_types.update(node.type for node in added.values())
        return [*added]

    def _apply_rarer(self, kind: str, node: NodeState, event: events_pb2.WorkflowEvent) -> None:
        if kind == "node_output":
            node.unpaid_chars += len(event.node_output.text)
        elif kind == "node_usage":
            self._add_usage(node, event.attempt, event.node_usage)
        elif kind == "node_queued":
            node.wait_reason = intern(event.node_queued.message)
        elif kind == "node_reset":
            self._reset(node, event.node_reset.new_key, event.node_reset.drops_children)
        elif kind == "node_retrying":
            node.error = _error(event.node_retrying.error)
            node.attempt_time = 0
            node.retries_used += event.node_retrying.counted
            node.free_retries += not event.node_retrying.counted
            node.worker_losses += node.error.kind == ErrorKind.WORKER_LOST
            node.is_suspect |= node.may_have_caused(node.error)
        elif kind == "node_failed":
            failed = event.node_failed
            node.error = _error(failed.error)
            self.text_bytes += len(node.error.message)
            output = failed.output_json or stored_value(failed.stored_output)
            self._keep_result(node, output, failed.metadata_json)
            node.is_suspect |= node.may_have_caused(node.error)
            if failed.masked:
                self._note_sealed(node)
        elif kind == "node_cancelled":
            node.error = cancellation(event.node_cancelled.message)
            node.stopped = bool(self.stop) or any(up.stop for up in lineage(self.nodes, node.id))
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
        elif kind == "human_approval_response":
            given = event.human_approval_response
            answer = Answer(*(getattr(given, field) for field in Answer._fields))
            node.approval = (node.approval or Approval(given.approval_id))._replace(answer=answer)
        elif kind == "graph_extended":
            node.children, node.wait_reason = node.children or [], ""
            node.children += self._append(event.graph_extended, node.id)
        elif kind == "workflow_stopping":
            node.stop, self.stopping = _stop(event.workflow_stopping), True

    def apply_to_run(
        self, kind: str, time: int, event: events_pb2.WorkflowEvent, status: RunStatus
    ) -> None:
        if (kind, self.status, status) not in RUN_TRANSITIONS or (
            status in RUN_ENDED and self.unsettled
        ):
            raise IllegalTransitionError(
                f"{kind} cannot follow {RUN_STATUS_NAMES.get(self.status, 'no event')}, "
                f"with {self.unsettled} nodes unsettled"
            )
        self.status, self.last_time = status, time
        if kind == "workflow_started":
            self.start_time = self.round_time = time
            if event.workflow_started.masked:
                self.sealed_spec = sealed_id(1)
        elif kind == "workflow_completed":
            completed = event.workflow_completed
            self.output = completed.output_json or stored_value(completed.stored_output)
            self.masked = completed.masked
        elif kind == "workflow_stopping":
            self.stop, self.stopping = _stop(event.workflow_stopping), True
        elif kind == "graph_extended":
            self._append(extended := event.graph_extended, "")
            self.is_open = not extended.closes
            self.authors |= {extended.author} - {""}
            if definition := stored_value(extended.stored_definition):
                self.extensions.append(definition)
                self.spec_bytes += size_of(definition)
                if extended.masked:
                    self.sealed_extensions[len(self.extensions) - 1] = sealed_id(event.sequence)
        elif kind == "workflow_failed":
            self.error = _error(event.workflow_failed.error)
            self.failed_node = event.workflow_failed.failed_node
        elif kind == "workflow_cancelled":
            self.error = cancellation(event.workflow_cancelled.message)
        elif kind == "workflow_retried":
            self.stop, self.error, self.output, self.failed_node = None, None, "", ""
            self.round_time, self.end_time, self.masked, self.was_retried = time, 0, False, True
            self.authors |= {event.workflow_retried.author} - {""}
            if event.workflow_retried.HasField("budget"):
                parts = event.workflow_retried.budget.ListFields()
                self.budget = BudgetSpec(**{field.name: value for field, value in parts})
            self.failures |= {name: None for name, node in self.nodes.items() if node.error}
        if status in RUN_ENDED:
            self.end_time = time
        self.sequence += 1


def _may_leave(node: NodeState, output: str) -> bool:
    """A person's answer stays, since retries and extensions are checked against it."""
    return len(output) > SHORT_OUTPUT_CHARS and node.type != "human"


def stored_value(reference: events_pb2.StoredValue) -> Value:
    return Stored(reference.value_id, reference.size_bytes) if reference.value_id else ""


def _stop(event: events_pb2.WorkflowStopping) -> Stop:
    return Stop(_error(event.error), event.cancelled, event.forced, event.draining)


def _error(error: events_pb2.Error) -> Error:
    return Error(error.reason, error.message, ErrorKind(error.kind), error.origin_node)
