"""What a retry or a fork must do again, and so what it can keep."""

from collections.abc import Collection, Iterable, Mapping

from dagwire_server.core.commands import Inherit, Inherited, Retry
from dagwire_server.core.routing import Router
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import NodeState, RunState
from dagwire_server.core.transitions import (
    CANCELLED,
    FAILED,
    NODE_STATUS_NAMES,
    RUN_COMPLETED,
    RUN_ENDED,
    RUN_STATUS_NAMES,
    SETTLED,
)
from dagwire_server.errors import InvalidRequestError, NotFoundError, WrongStateError
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.plan import Plan, PlannedNode, layers, with_ancestors, with_descendants
from dagwire_server.masking import Secrets
from dagwire_server.values import decode, encode, format_location, quote


def find_node(state: RunState, node_id: str) -> NodeState:
    if node_id not in state.nodes:
        raise NotFoundError(f"the run has no node {quote(node_id)}")
    return state.nodes[node_id]


def nodes_to_reset(plan: Plan, state: RunState, router: Router, retry: Retry) -> list[str]:
    """Last first, so that no settled node ever follows a pending one. Refuses an unfit retry."""
    if state.status not in RUN_ENDED:
        status = RUN_STATUS_NAMES[state.status]
        raise WrongStateError(f"the run is {status}: only one that has ended can be retried")
    if state.status == RUN_COMPLETED and not (retry.from_nodes or retry.outputs):
        raise WrongStateError("the run is completed: say from which node it should run again")
    redo = _to_redo(plan, state, router, [*retry.from_nodes, *retry.outputs])
    for node_id, output in retry.outputs.items():
        _check_supplied(plan.nodes[node_id], state.nodes[node_id], output, redo)
    return _in_order(plan, redo)[::-1]


def inheritance(
    plan: Plan,
    earlier: RunState,
    values: Mapping[str, bytes],
    secrets: Secrets,
    from_nodes: Collection[str],
) -> Inherit:
    """`plan` is the fork's: the same nodes as the earlier run's, with other params or input."""
    before, after = RunScope(earlier, values, secrets), RunScope(earlier, values, secrets)
    after.input = plan.spec.input
    new_input = encode(before.input) != encode(after.input)
    changed = [
        node_id
        for node_id, node in plan.nodes.items()
        if encode(node.spec.params) != encode(earlier.nodes[node_id].spec.params)
        or (new_input and _as_seen_in(before, node) != _as_seen_in(after, node))
    ]
    # A person agreed to what was to follow then, not to what follows now.
    asked = [name for name in with_ancestors(plan.nodes, changed) if _asks(plan.nodes[name])]
    redo = _to_redo(plan, earlier, Router(plan, earlier, before), from_nodes, [*changed, *asked])

    def inherit(node: NodeState) -> Inherited:
        output = before.output_json(node) if node.output else b""
        output = output.encode() if isinstance(output, str) else output
        metadata = node.metadata.encode()
        return Inherited(node.spec.id, node.status, output, metadata, node.error, node.skip_reason)

    kept = _in_order(plan, plan.nodes.keys() - redo)
    return Inherit([inherit(earlier.nodes[node_id]) for node_id in kept])


def _to_redo(
    plan: Plan, state: RunState, router: Router, named: Collection[str], also: Iterable[str] = ()
) -> set[str]:
    """A failure that was allowed is kept: redoing it would redo all the good work after it."""
    for node_id in named:
        find_node(state, node_id)
    unfinished = {
        node_id
        for node_id, node in state.nodes.items()
        if node.status not in SETTLED or node.stopped or router.fails_run(node_id)
    }
    unnamed = unfinished - with_descendants(plan.nodes, named)
    for node_id, node in plan.nodes.items():
        for edge in (link.edge for link in node.links or ()):
            failed = edge.source in unnamed and state.nodes[edge.source].status == FAILED
            if failed and edge.on == "failed" and state.nodes[node_id].start_time:
                raise WrongStateError(
                    f"{quote(node_id)} ran because {quote(edge.source)} failed, and may have "
                    f"undone earlier work: give `from` as {quote(edge.source)}, or a node before it"
                )
    return with_descendants(plan.nodes, [*unfinished, *named, *also])


def _check_supplied(planned: PlannedNode, node: NodeState, output: bytes, redo: set[str]) -> None:
    name = quote(node.spec.id)
    if node.status not in (FAILED, CANCELLED):
        status = NODE_STATUS_NAMES[node.status]
        raise WrongStateError(f"node {name} is {status}: only a failed node can be given an output")
    if _asks(planned):
        raise WrongStateError(f"node {name} needs a person's answer: retry the run to ask again")
    if again := next((source for source in planned.upstream if source in redo), None):
        raise WrongStateError(f"node {name} follows {quote(again)}, which must run again first")
    if planned.type and (check := planned.type.output_check):
        for mismatch in check.mismatches(decode(output)):
            where = format_location(("output", *mismatch.location))
            raise InvalidRequestError(f"node {name}: {where}: {mismatch.message}")


def _as_seen_in(scope: RunScope, node: PlannedNode) -> list[bytes | None]:
    """All that the input can decide about a node."""
    node_id = node.spec.id
    readers = [
        (link.condition.evaluate, link.edge.source) for link in node.links or () if link.condition
    ]
    readers += [(node.condition.evaluate, "")] if node.condition else []
    readers += [(node.template.render, "")] if node.template else []
    seen: list[bytes | None] = []
    for read, source in readers:
        try:
            seen.append(encode(read(scope.at(node_id, source))))
        except EvaluationError:
            seen.append(None)
    return seen


def _asks(node: PlannedNode) -> bool:
    return bool(node.type and node.type.asks)


def _in_order(plan: Plan, chosen: Collection[str]) -> list[str]:
    return [node_id for layer in layers(plan.nodes) for node_id in layer if node_id in chosen]
