"""The engine's own objects as API messages."""

from collections.abc import Iterator
from itertools import islice

from dagwire.execution.reports import Usage
from dagwire.v1 import engine_pb2, events_pb2, graph_pb2
from dagwire_server.api.rpc.paging import as_many_as_fit, fill_page
from dagwire_server.base.values import Json, encode, shorten
from dagwire_server.core.journal import write_wait
from dagwire_server.core.records import NodeState
from dagwire_server.core.state import RunState
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.graph.faults import Fault
from dagwire_server.graph.plan import Plan, PlannedNode, layers
from dagwire_server.runtime.runs.run import RunSummary, record_of
from dagwire_server.store.log import RunRecord

_CONDITIONAL_EDGES_SHOWN = 200
_CONDITION_CHARS_SHOWN = 1000

_HasResult = engine_pb2.SubmitGraphResponse | engine_pb2.GetRunResponse | engine_pb2.NodeState


def set_result(message: _HasResult, source: RunState | NodeState | RunSummary) -> None:
    if isinstance(source.output, str):
        message.output_json = source.output
    else:
        message.stored_output.value_id, message.stored_output.size_bytes = source.output
    message.masked = bool(source.sealed) if isinstance(source, NodeState) else source.masked
    if source.error:
        message.error.reason, message.error.message = source.error.reason, source.error.message
        message.error.kind = events_pb2.ErrorKind.ValueType(source.error.kind)
        message.error.origin_node = source.error.origin_node


def run_summary(record: RunRecord) -> engine_pb2.RunSummary:
    return engine_pb2.RunSummary(
        run_id=record.run_id,
        name=record.name,
        labels=record.labels,
        status=record.status,
        node_count=record.node_count,
        start_unix_micros=record.start_time,
        end_unix_micros=record.end_time,
    )


def run_head(state: RunState) -> engine_pb2.GetRunResponse:
    """All but its nodes."""
    response = engine_pb2.GetRunResponse(
        run=run_summary(record_of(state)),
        failed_node=state.failed_node,
        last_sequence=state.sequence,
    )
    set_result(response, state)

    _set_usage(response, state.usage)
    return response


def add_node(
    response: engine_pb2.GetRunResponse | engine_pb2.ExtendGraphResponse, node: NodeState
) -> engine_pb2.NodeState:
    return set_node(response.nodes.add(), node)


def set_node(message: engine_pb2.NodeState, node: NodeState) -> engine_pb2.NodeState:
    message.id, message.type, message.label = node.id, node.type, node.label
    message.status, message.attempts = node.status, node.attempts
    message.metadata_json, message.skip_reason = node.metadata, node.skip_reason
    message.start_unix_micros, message.end_unix_micros = node.start_time, node.end_time
    message.wait_reason, message.parent_id = node.wait_reason, node.parent
    if node.wait:
        write_wait(message.wait, node.wait)
    if node.assigned:
        message.worker_id = node.assigned.worker_id
    set_result(message, node)
    _set_usage(message, node.usage)
    return message


def _set_usage(message: engine_pb2.GetRunResponse | engine_pb2.NodeState, usage: Usage) -> None:
    if any(usage):
        message.usage.input_tokens, message.usage.output_tokens, message.usage.cost = usage


def faults_page(faults: tuple[Fault, ...], token: str) -> engine_pb2.ValidateGraphResponse:
    response = engine_pb2.ValidateGraphResponse(fault_count=len(faults))
    response.next_page_token = fill_page(
        faults, lambda fault: response.faults.add(**fault._asdict()), token
    )
    return response


def layers_page(plan: Plan, token: str) -> engine_pb2.ValidateGraphResponse:
    response = engine_pb2.ValidateGraphResponse(valid=True)
    order = {node_id: index for index, node_id in enumerate(plan.nodes)}

    def in_layers() -> Iterator[tuple[int, PlannedNode]]:
        for depth, layer in enumerate(layers(plan.nodes)):
            for node_id in sorted(layer, key=order.__getitem__):
                yield depth, plan.nodes[node_id]

    def add(item: tuple[int, PlannedNode]) -> engine_pb2.LayerNode:
        depth, node = item
        if not response.layers or response.layers[-1].index != depth:
            response.layers.add(index=depth)
        return _describe(response.layers[-1].nodes.add(), node)

    response.next_page_token = fill_page(in_layers(), add, token)
    return response


def _describe(message: engine_pb2.LayerNode, node: PlannedNode) -> engine_pb2.LayerNode:
    message.id, message.type, message.label = node.spec.id, node.spec.type, node.spec.label
    predecessors, successors = [*dict.fromkeys(node.upstream)], [*dict.fromkeys(node.successors)]
    message.predecessors.extend(as_many_as_fit(predecessors))
    message.successors.extend(as_many_as_fit(successors))
    message.predecessor_count, message.successor_count = len(predecessors), len(successors)
    message.conditional_edge_count = len(node.links or ())
    for link in islice(node.links or (), _CONDITIONAL_EDGES_SHOWN):
        message.conditional_edges.add(
            source=link.source,
            target=node.id,
            condition=shorten(link.condition.text, _CONDITION_CHARS_SHOWN)
            if link.condition
            else None,
            on=graph_pb2.Outcome.Value(f"OUTCOME_{link.on.upper()}"),
        )
    return message


def types_page(kinds: list[TypeInfo], token: str) -> engine_pb2.ListNodeTypesResponse:
    response = engine_pb2.ListNodeTypesResponse()

    def add(kind: TypeInfo) -> engine_pb2.NodeType:
        return response.types.add(
            name=kind.name,
            description=kind.description,
            params_schema_json=_json_or_empty(kind.params_schema),
            output_schema_json=_json_or_empty(kind.output_schema),
            pure=kind.evaluate is not None,
            blocking=kind.blocking,
            idempotent=kind.idempotent,
            disabled_reason=kind.disabled_reason,
            remote=kind.remote,
        )

    response.next_page_token = fill_page(kinds, add, token)
    return response


def _json_or_empty(value: Json) -> str:
    return "" if value is None else encode(value).decode()
