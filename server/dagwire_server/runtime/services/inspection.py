"""What a run's log says beyond its state: its edges, and a node's params and attempts."""

from collections.abc import AsyncIterator
from functools import partial

from dagwire.v1 import engine_pb2, events_pb2, graph_pb2
from dagwire_server.base.limits import PLANNED_NODE_BYTES
from dagwire_server.base.masking import Secrets
from dagwire_server.core.edges import LoggedEdge, decode_edges
from dagwire_server.core.params import Given, given_to
from dagwire_server.core.retry_fork.retry import find_node
from dagwire_server.core.state import stored_value
from dagwire_server.core.transitions import FAILED, SETTLED
from dagwire_server.core.values import DECODED_FACTOR
from dagwire_server.graph.compiler import Compiler
from dagwire_server.runtime.runs.history import READER_PATIENCE_SECONDS, History, read_log
from dagwire_server.store.log import Store


class Inspection:
    def __init__(
        self, store: Store, history: History, secrets: Secrets, compiler: Compiler
    ) -> None:
        self._store = store
        self._history = history
        self._secrets = secrets
        self._compiler = compiler

    async def given(self, run_id: str, node_id: str) -> Given:
        state, values, saved = await self._history.load(run_id)
        node = find_node(state, node_id)
        work = partial(given_to, node, state, values, saved, self._secrets, self._compiler)
        size = state.size_bytes + len(state.nodes) * PLANNED_NODE_BYTES
        if state.has_references:
            size += DECODED_FACTOR * self._compiler.limits.value_bytes
        async with self._history.memory.reserve(size, patience=READER_PATIENCE_SECONDS):
            return await self._history.values.in_thread(run_id, values, work)

    async def attempts(self, run_id: str, node_id: str) -> list[engine_pb2.Attempt]:
        attempts: list[engine_pb2.Attempt] = []
        async for event in self._events(run_id):
            if event.node_reset.drops_children and node_id.startswith(f"{event.node_id}/"):
                attempts.clear()  # Another node may now have its id.
            elif event.node_id == node_id and event.HasField("node_started"):
                attempts.append(_begun(event))
            elif event.node_id == node_id and attempts and not attempts[-1].end_unix_micros:
                _note(attempts[-1], event)
        return attempts

    async def edges(self, run_id: str) -> list[tuple[LoggedEdge, events_pb2.EdgeState.ValueType]]:
        into: dict[str, list[LoggedEdge]] = {}
        states: dict[str, list[events_pb2.EdgeState.ValueType]] = {}
        children: dict[str, list[str]] = {}
        async for event in self._events(run_id):
            if event.edge_states:
                states[event.node_id] = [*event.edge_states]
            kind = event.WhichOneof("kind")
            if kind in ("workflow_started", "graph_extended"):
                listed = getattr(event, kind)
                if value := listed.edges_json or stored_value(listed.stored_edges):
                    for edge in decode_edges(await self._history.read(run_id, value)):
                        into.setdefault(edge.target, []).append(edge)
                added = (new.id for new in event.graph_extended.nodes)
                children.setdefault(event.node_id, []).extend(added)
            elif kind == "node_reset":
                states.pop(event.node_id, None)
                dropped = children.pop(event.node_id, []) if event.node_reset.drops_children else []
                for child_id in dropped:
                    dropped += children.pop(child_id, ())
                    into.pop(child_id, None)
                    states.pop(child_id, None)
        undecided = events_pb2.EDGE_STATE_UNSPECIFIED
        return [
            pair
            for target, edges in into.items()
            for pair in zip(edges, states.get(target) or [undecided] * len(edges), strict=False)
        ]

    async def _events(self, run_id: str) -> AsyncIterator[events_pb2.WorkflowEvent]:
        async for entry in read_log(self._store, run_id):
            for event in events_pb2.EventBatch.FromString(entry.events).events:
                yield event


def edge_message(edge: LoggedEdge, state: events_pb2.EdgeState.ValueType) -> events_pb2.RunEdge:
    return events_pb2.RunEdge(
        source=edge.source,
        target=edge.target,
        kind=events_pb2.EdgeKind.Value(f"EDGE_KIND_{edge.kind.upper()}"),
        on=graph_pb2.Outcome.Value(f"OUTCOME_{edge.on.upper()}")
        if edge.kind == "declared"
        else graph_pb2.OUTCOME_UNSPECIFIED,
        condition=edge.condition,
        state=state,
    )


def _begun(event: events_pb2.WorkflowEvent) -> engine_pb2.Attempt:
    return engine_pb2.Attempt(
        number=event.attempt,
        status=event.node_status,
        start_unix_micros=event.time_unix_micros,
        worker_id=event.node_started.worker_id,
    )


def _note(attempt: engine_pb2.Attempt, event: events_pb2.WorkflowEvent) -> None:
    kind = event.WhichOneof("kind") or ""
    attempt.status = FAILED if kind == "node_retrying" else event.node_status
    if attempt.status not in SETTLED:
        return
    attempt.end_unix_micros, payload = event.time_unix_micros, getattr(event, kind)
    if kind == "node_cancelled":
        attempt.error.reason, attempt.error.message = "CANCELLED", payload.message
        attempt.error.kind = events_pb2.ERROR_KIND_CANCELLED
        return
    attempt.output_json = payload.output_json
    if payload.HasField("stored_output"):
        attempt.stored_output.CopyFrom(payload.stored_output)
    if attempt.status == FAILED:
        attempt.error.CopyFrom(payload.error)
        attempt.traceback = payload.traceback
