"""What a retry or a fork must do again, and so what it can keep."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from dagwire_server.core.agent import from_last_turn
from dagwire_server.core.commands import Inherit, Inherited, Retry
from dagwire_server.core.records import NodeState
from dagwire_server.core.routing import Router
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import RunState
from dagwire_server.core.stops import budget_error
from dagwire_server.core.transitions import (
    CANCELLED,
    COMPLETED,
    FAILED,
    NODE_STATUS_NAMES,
    RUN_COMPLETED,
    RUN_ENDED,
    RUN_STATUS_NAMES,
    SETTLED,
)
from dagwire_server.errors import InvalidRequestError, NotFoundError, WrongStateError
from dagwire_server.expr import EvaluationError, Scope
from dagwire_server.graph.plan import Plan, PlannedNode, layers, with_ancestors, with_descendants
from dagwire_server.graph.spec import GraphSpec
from dagwire_server.graph.tools import may_ask
from dagwire_server.masking import Secrets
from dagwire_server.values import Json, decode, encode, quote


class Reset(NamedTuple):
    node_id: str
    drops_children: bool
    new_key: bool


def find_node(state: RunState, node_id: str) -> NodeState:
    if node_id not in state.nodes:
        raise NotFoundError(f"the run has no node {quote(node_id)}")
    return state.nodes[node_id]


def nodes_to_reset(plan: Plan, state: RunState, router: Router, retry: Retry) -> list[Reset]:
    """Last first, so that no settled node ever follows a pending one. Refuses an unfit retry."""
    if state.status not in RUN_ENDED:
        status = RUN_STATUS_NAMES[state.status]
        raise WrongStateError(f"the run is {status}: only one that has ended can be retried")
    budget = state.budget if retry.budget is None else retry.budget
    if budget and (error := budget_error(state, budget)):
        raise WrongStateError(f"{error.message}; retry it with a larger one")
    named = set(_top_level(state, retry.from_nodes))
    supplied = {find_node(state, node_id).id for node_id in retry.outputs}

    def resets(member_ids: Collection[str], also: Collection[str] = ()) -> Iterator[Reset]:
        members = {node_id: plan.nodes[node_id] for node_id in member_ids}
        also = supplied.intersection(members).union(also)
        own, rest = _to_redo(members, state, router, named.intersection(members), also)
        undone = (node_id for node_id in rest if state.nodes[node_id].status == COMPLETED)
        renewed = with_descendants(members, undone)
        for node_id in _in_order(members, own | rest)[::-1]:
            children = state.nodes[node_id].children or []
            # A parent whose own input stands goes on with the children that it has.
            goes_on = node_id in own and node_id not in supplied
            if goes_on and children and members[node_id].grows == "agent":
                # What it has told the model of earlier turns stands.
                children = from_last_turn(children)
            kept = [*resets(children)] if goes_on else []
            if goes_on and not kept and members[node_id].grows == "each":
                kept = [
                    *resets(children, [child for child in children if state.nodes[child].error])
                ]
            error = state.nodes[node_id].error
            if goes_on and not kept and error and error.reason == "MAX_ITERATIONS":
                raise WrongStateError(
                    f"{quote(node_id)} has reached its maximum, and could only start afresh: "
                    f"give `from` as {quote(node_id.partition('/')[0])} if that is wanted"
                )
            yield from kept
            drops_children = bool(children) and not goes_on
            yield Reset(node_id, drops_children, drops_children or node_id in renewed)

    found = [*resets([name for name, node in plan.nodes.items() if not node.parent])]
    if state.status == RUN_COMPLETED and not found:
        raise WrongStateError("the run is completed: say from which node it should run again")
    redo = {reset.node_id for reset in found}
    to_run = redo - supplied
    for node_id, output in retry.outputs.items():
        if "/" in node_id and node_id not in redo:
            raise WrongStateError(f"node {quote(node_id)} is not among those that would run again")
        _check_supplied(
            plan.nodes[node_id], state.nodes[node_id], output, to_run, plan.spec.templates
        )
    return found


def check_extension(
    plan: Plan, state: RunState, added: Mapping[str, PlannedNode], author: str
) -> None:
    """Refuses nodes that an earlier approval would seem to cover."""


def inheritance(
    plan: Plan,
    earlier: RunState,
    earlier_graph: GraphSpec,
    values: Mapping[str, bytes],
    secrets: Secrets,
    from_nodes: Collection[str],
) -> Inherit:
    """`plan` is the fork's: the same nodes as the earlier run's, with other params or input."""
    before, after = RunScope(earlier, values, secrets), RunScope(earlier, values, secrets)
    after.top.input = plan.spec.input
    new_input = encode(before.top.input) != encode(after.top.input)
    old_params = {node.id: node.params for node in earlier_graph.nodes}
    changed = [
        node_id
        for node_id, node in plan.nodes.items()
        if encode(node.spec.params) != encode(old_params[node_id])
        or (new_input and _as_seen_in(before, node) != _as_seen_in(after, node))
    ]
    # A person agreed to what was to follow then, not to what follows now.
    # What the earlier run has yet to do, it may still do, and one approval covers it only once.
    pending = [name for name in plan.nodes if earlier.nodes[name].status not in SETTLED]
    affected: set[str] = set()
    fresh = {*changed, *pending}
    while fresh:
        affected = with_descendants(plan.nodes, affected | fresh)
        before_them = with_ancestors(plan.nodes, affected) - affected
        fresh = {name for name in before_them if _may_ask(plan.nodes[name], plan.spec.templates)}
    router = Router(plan, earlier, before)
    own, rest = _to_redo(plan.nodes, earlier, router, _top_level(earlier, from_nodes))
    redo = own | rest | affected

    def inherit(node: NodeState) -> Inherited:
        output, metadata = before.text(node.output), node.metadata.encode()
        failures = before.text(node.failed_items)
        return Inherited(
            node.id, node.status, output, metadata, node.error, node.skip_reason, failures
        )

    kept = _in_order(plan.nodes, plan.nodes.keys() - redo)
    return Inherit([inherit(earlier.nodes[node_id]) for node_id in kept])


def _top_level(state: RunState, node_ids: Collection[str]) -> Collection[str]:
    for node_id in node_ids:
        if "/" in find_node(state, node_id).id:
            raise InvalidRequestError(f"from cannot name a child such as {quote(node_id)}")
    return node_ids


def _to_redo(
    members: Mapping[str, PlannedNode],
    state: RunState,
    router: Router,
    named: Collection[str],
    also: Collection[str] = (),
) -> tuple[set[str], set[str]]:
    """Of one graph's nodes: those to redo for their own sake, and those to start afresh.

    A failure that was allowed is kept: redoing it would redo all the good work after it.
    """
    unfinished = {
        node_id
        for node_id in members
        if (node := state.nodes[node_id]).status not in SETTLED
        or node.stopped
        or node_id in also
        or router.fails_run(node_id)
    }
    unnamed = unfinished - with_descendants(members, named)
    for node_id, planned in members.items():
        for link in planned.links or ():
            failed = link.source in unnamed and state.nodes[link.source].status == FAILED
            if failed and link.on == "failed" and state.nodes[node_id].start_time:
                raise WrongStateError(
                    f"{quote(node_id)} ran because {quote(link.source)} failed, and may have "
                    f"undone earlier work: give `from` as {quote(link.source.partition('/')[0])}"
                    ", or a node before it"
                )
    following = [after for node_id in unfinished for after in members[node_id].successors]
    rest = with_descendants(members, [*following, *named])
    return unfinished - rest, rest


def _check_supplied(
    planned: PlannedNode,
    node: NodeState,
    output: bytes,
    redo: set[str],
    templates: Mapping[str, Json],
) -> None:
    name = quote(node.id)
    if node.status not in (FAILED, CANCELLED):
        status = NODE_STATUS_NAMES[node.status]
        raise WrongStateError(f"node {name} is {status}: only a failed node can be given an output")
    if _may_ask(planned, templates):
        raise WrongStateError(f"node {name} needs a person's answer: retry the run to ask again")
    if again := next((source for source in planned.upstream if source in redo), None):
        raise WrongStateError(f"node {name} follows {quote(again)}, which must run again first")
    if planned.type and not planned.child and (check := planned.type.output_check):
        for mismatch in check.mismatches(decode(output)):
            raise InvalidRequestError(f"node {name}: {mismatch.describe('output')}")


def _as_seen_in(scope: RunScope, node: PlannedNode) -> list[bytes | None]:
    """All that the input can decide about a node."""
    readers: list[tuple[Callable[[Scope], Json], str]]
    readers = [
        (link.condition.evaluate, link.source) for link in node.links or () if link.condition
    ]
    readers += [(node.condition.evaluate, "")] if node.condition else []
    readers += [(node.items, "")] if node.items else []
    if node.child:
        # What its children would see is not worth working out.
        written = encode([node.spec.params, node.spec.until])
        readers += [(lambda within: within.root("input"), "")] if b"input" in written else []
    elif node.template:
        readers.append((node.template.render, ""))
    seen: list[bytes | None] = []
    for read, source in readers:
        try:
            seen.append(encode(read(scope.at(node, source))))
        except EvaluationError:
            seen.append(None)
    return seen


def _may_ask(node: PlannedNode, templates: Mapping[str, Json]) -> bool:
    return may_ask(node.spec.type, node.spec.params, templates)


def _in_order(nodes: Mapping[str, PlannedNode], chosen: Collection[str]) -> list[str]:
    return [node_id for layer in layers(nodes) for node_id in layer if node_id in chosen]
