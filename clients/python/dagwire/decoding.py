"""Converts the server's messages into the SDK's results."""

from typing import Any

from msgspec import structs

from dagwire.errors import Fault
from dagwire.fields import (
    read_edge_state,
    read_failure,
    read_json,
    read_optional_time,
    read_time,
    read_usage,
    read_wait,
)
from dagwire.literals import EDGE_KINDS, NODE_STATUSES, OUTCOMES, RUN_STATUSES, RunStatus
from dagwire.results import (
    Approval,
    Attempt,
    ConditionalEdge,
    Edge,
    LayerNode,
    NewToken,
    Node,
    NodeType,
    Run,
    RunDetails,
    RunSummary,
    Schedule,
    Template,
    Token,
    Usage,
    Validation,
    Worker,
)
from dagwire.v1 import access_pb2, events_pb2, templates_pb2, worker_pb2
from dagwire.v1 import engine_pb2 as pb

ROLES: dict[int, str] = {
    n: name.removeprefix("ROLE_").lower() for name, n in access_pb2.Role.items() if n
}
_NO_USAGE = Usage()


def run_status(number: int) -> RunStatus:
    return RUN_STATUSES.get(number, "unknown")


def run(response: pb.SubmitGraphResponse, output: Any) -> Run:
    return Run(
        id=response.run_id,
        status=run_status(response.status),
        output=output,
        error=read_failure(response.error),
        failed_node=response.failed_node or None,
        node_count=response.node_count,
        masked=response.masked,
    )


def without_details(details: RunDetails) -> Run:
    return Run(*(getattr(details, field) for field in Run.__struct_fields__))


def run_details(
    response: pb.GetRunResponse, output: Any, graph: Any, nodes: dict[str, Node]
) -> RunDetails:
    return RunDetails(
        **_summary_fields(response.run),
        output=output,
        error=read_failure(response.error),
        failed_node=response.failed_node or None,
        last_sequence=response.last_sequence,
        nodes=nodes,
        graph=graph,
        masked=response.masked,
        usage=read_usage(response.usage),
    )


def run_summary(summary: pb.RunSummary) -> RunSummary:
    return RunSummary(**_summary_fields(summary))


def _summary_fields(summary: pb.RunSummary) -> dict[str, Any]:
    return {
        "id": summary.run_id,
        "status": run_status(summary.status),
        "name": summary.name,
        "labels": dict(summary.labels),
        "node_count": summary.node_count,
        "started_at": read_time(summary.start_unix_micros),
        "ended_at": read_optional_time(summary.end_unix_micros),
    }


def node(state: pb.NodeState, output: Any) -> Node:
    return Node(
        id=state.id,
        type=state.type,
        label=state.label,
        status=NODE_STATUSES.get(state.status, "unknown"),
        attempts=state.attempts,
        output=output,
        metadata=read_json(state.metadata_json) or {},
        error=read_failure(state.error),
        skip_reason=state.skip_reason or None,
        started_at=read_optional_time(state.start_unix_micros),
        ended_at=read_optional_time(state.end_unix_micros),
        usage=read_usage(state.usage) if state.HasField("usage") else _NO_USAGE,
        wait_reason=state.wait_reason or None,
        worker_id=state.worker_id or None,
        masked=state.masked,
        wait=read_wait(state.wait) if state.HasField("wait") else None,
        parent_id=state.parent_id or None,
    )


def attempt(message: pb.Attempt, output: Any) -> Attempt:
    return Attempt(
        number=message.number,
        status=NODE_STATUSES.get(message.status, "unknown"),
        started_at=read_optional_time(message.start_unix_micros),
        ended_at=read_optional_time(message.end_unix_micros),
        worker_id=message.worker_id or None,
        output=output,
        error=read_failure(message.error),
        traceback=message.traceback or None,
    )


def edge(message: events_pb2.RunEdge) -> Edge:
    return Edge(
        source=message.source,
        target=message.target,
        kind=EDGE_KINDS.get(message.kind, "unknown"),
        on=OUTCOMES.get(message.on, "unknown") if message.on else "completed",
        condition=message.condition or None,
        state=read_edge_state(message.state),
    )


def approval(message: pb.Approval, context: Any) -> Approval:
    request = message.request
    return Approval(
        run_id=message.run_id,
        node_id=message.node_id,
        name=message.name,
        approval_id=request.approval_id,
        prompt=request.prompt,
        context=context,
        schema=read_json(request.schema_json),
        approvers=list(request.approvers),
        barred=request.barred or None,
        also_barred=list(request.also_barred),
        asked_at=read_time(message.time_unix_micros),
        due=read_optional_time(request.due_unix_micros),
    )


def template(message: templates_pb2.Template) -> Template:
    saved_at = read_time(message.time_unix_micros)
    return Template(message.name, message.version, saved_at, message.document or None)


def schedule(message: templates_pb2.Schedule) -> Schedule:
    name, version = message.template.name, message.template.version
    return Schedule(
        name=message.name,
        template=f"{name}@{version}" if version else name,
        cron=message.cron,
        time_zone=message.time_zone,
        input=read_json(message.input_json),
        allow_overlap=message.allow_overlap,
        next_at=read_optional_time(message.next_unix_micros),
        last_run_id=message.last_run_id or None,
        last_problem=message.last_problem or None,
    )


def validation(pages: list[pb.ValidateGraphResponse]) -> Validation:
    faults = [Fault(f.reason, f.field, f.message, f.hint) for page in pages for f in page.faults]
    layers: dict[int, list[LayerNode]] = {}
    for page in pages:
        for layer in page.layers:
            layers.setdefault(layer.index, []).extend(map(_layer_node, layer.nodes))
    return Validation(pages[0].valid, faults, list(layers.values()))


def _layer_node(member: pb.LayerNode) -> LayerNode:
    return LayerNode(
        id=member.id,
        type=member.type,
        label=member.label,
        predecessors=list(member.predecessors),
        predecessor_count=member.predecessor_count,
        successors=list(member.successors),
        successor_count=member.successor_count,
        conditional_edges=[
            ConditionalEdge(edge.source, edge.condition or None, OUTCOMES.get(edge.on, "completed"))
            for edge in member.conditional_edges
        ],
        conditional_edge_count=member.conditional_edge_count,
    )


def node_type(message: pb.NodeType) -> NodeType:
    return NodeType(
        name=message.name,
        description=message.description,
        params_schema=read_json(message.params_schema_json),
        output_schema=read_json(message.output_schema_json),
        pure=message.pure,
        blocking=message.blocking,
        idempotent=message.idempotent,
        disabled_reason=message.disabled_reason or None,
        remote=message.remote,
    )


def worker(message: worker_pb2.Worker) -> Worker:
    return Worker(
        id=message.worker_id,
        name=message.name,
        types=list(message.types),
        capacity=message.capacity,
        running=message.running,
        connected=message.connected,
        draining=message.draining,
    )


def token(message: access_pb2.Token) -> Token:
    return Token(
        name=message.name,
        namespace=message.namespace,
        roles=[ROLES.get(role, "unknown") for role in message.roles],
        created_at=read_optional_time(message.create_unix_micros),
    )


def new_token(response: access_pb2.CreateTokenResponse) -> NewToken:
    return NewToken(**structs.asdict(token(response.token)), secret=response.secret)
