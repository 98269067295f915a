"""What pending nodes wait for.

Only a wait at a key, a rate or an absent worker is an event. The rest follows from the log, so a
wide fan-out writes nothing more, and every replica gives the same answer.
"""

from collections.abc import Iterable
from functools import cache
from itertools import islice
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from dagwire.v1 import events_pb2
from dagwire_server.base.values import quote
from dagwire_server.core.edges import decode_edges
from dagwire_server.core.records import NodeState
from dagwire_server.core.state import RunState, stored_value
from dagwire_server.core.transitions import PENDING, RUN_PAUSED, SETTLED
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.runtime.engine import Engine
from dagwire_server.runtime.runs.history import read_log

_NODES_NAMED = 3


class _Wiring:
    """What a run's log says of the order of its nodes."""

    def __init__(self) -> None:
        self.sources: dict[str, list[str]] = {}
        self.max_parallel: dict[str, int] = {}
        self._sequence = 0

    async def catch_up(self, engine: Engine, state: RunState) -> None:
        if self._sequence < state.sequence:
            async for entry in read_log(engine.store, state.run_id, self._sequence):
                for event in events_pb2.EventBatch.FromString(entry.events).events:
                    if (kind := event.WhichOneof("kind")) in ("workflow_started", "graph_extended"):
                        await self._add(engine, state.run_id, event, getattr(event, kind))
                self._sequence = entry.last_sequence

    async def _add(
        self,
        engine: Engine,
        run_id: str,
        event: events_pb2.WorkflowEvent,
        listed: events_pb2.WorkflowStarted | events_pb2.GraphExtended,
    ) -> None:
        sources: dict[str, list[str]] = {}
        if value := listed.edges_json or stored_value(listed.stored_edges):
            for edge in decode_edges(await engine.history.read(run_id, value)):
                sources.setdefault(edge.target, []).append(edge.source)
        if self.sources:  # After a retry, a new child may have the id of an earlier one.
            for added in event.graph_extended.nodes:
                self.sources.pop(added.id, None)
        self.sources |= sources
        self.max_parallel[event.node_id] = event.graph_extended.max_parallel


_wirings: WeakKeyDictionary[RunState, _Wiring] = WeakKeyDictionary()
"""Each lasts as long as the cached view of its run, so polling reads each event once."""


async def explain(engine: Engine, state: RunState, nodes: list[NodeState]) -> Iterable[NodeState]:
    """The same nodes, with a copy of each pending one that has its `wait_reason`."""
    if not any(node.status == PENDING for node in nodes):
        return nodes
    wiring = _wirings.setdefault(state, _Wiring())
    await wiring.catch_up(engine, state)

    @cache
    def admitted_by(parent_id: str) -> set[str]:
        children = state.nodes[parent_id].children or ()
        unsettled = (each for each in children if state.nodes[each].status not in SETTLED)
        return {*islice(unsettled, wiring.max_parallel[parent_id])}

    def reason(node: NodeState) -> str:
        if state.status == RUN_PAUSED:
            return "it waits for the run to be resumed"
        if node.wait_reason or node.id not in state.nodes:  # A retry may have just dropped it.
            return node.wait_reason
        sources = (state.nodes.get(source) for source in wiring.sources.get(node.id, ()))
        if awaited := {each.id: None for each in sources if each and each.status not in SETTLED}:
            return _upstream([*awaited])
        if node.parent and state.nodes[node.parent].status == PENDING:
            return f"it waits for {quote(node.parent)} to start again"
        most = wiring.max_parallel.get(node.parent)
        if most and node.id not in admitted_by(node.parent):
            return f"it waits for its turn: {quote(node.parent)} has max_parallel {most:,}"
        return _slot(node, engine.compiler.catalogue.get(node.type))

    return (
        replace(node, wait_reason=reason(node)) if node.status == PENDING else node
        for node in nodes
    )


def _upstream(node_ids: list[str]) -> str:
    named, others = ", ".join(map(quote, node_ids[:_NODES_NAMED])), len(node_ids) - _NODES_NAMED
    noun = "node" if len(node_ids) == 1 else "nodes"
    return f"it waits for the {noun} {named}" + (f" and {others:,} more" if others > 0 else "")


def _slot(node: NodeState, kind: TypeInfo | None) -> str:
    if not kind:
        return f"it waits for a server or a worker that has the type {quote(node.type)}"
    if not kind.needs_slot:
        return "it waits for its turn"
    if kind.remote:
        return f"it waits for a slot at a worker of type {quote(node.type)}"
    return f"it waits for a slot ({'network_calls' if kind.waits_on_network else 'running_nodes'})"
