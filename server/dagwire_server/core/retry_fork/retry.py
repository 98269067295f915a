"""What a retry must do again, and so what it can keep. A fork starts from the same rules."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from dagwire.execution.reports import ErrorKind
from dagwire_server.base.errors import InvalidRequestError, NotFoundError, WrongStateError
from dagwire_server.base.values import decode, quote
from dagwire_server.core.budget import budget_error
from dagwire_server.core.children.expander import ParentType
from dagwire_server.core.commands import Retry
from dagwire_server.core.records import NodeState, lineage
from dagwire_server.core.retry_fork.coverage import (
    lapsed_approvals,
    runs_regardless,
)
from dagwire_server.core.retry_fork.kept import work_to_keep
from dagwire_server.core.routing import EdgeEvaluator
from dagwire_server.core.state import RunState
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
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.plan import Plan, PlannedNode, layers, with_descendants
from dagwire_server.graph.tools import may_ask


class Reset(NamedTuple):
    node_id: str
    drops_children: bool
    new_key: bool


def find_node(state: RunState, node_id: str) -> NodeState:
    if node_id not in state.nodes:
        raise NotFoundError(f"the run has no node {quote(node_id)}")
    return state.nodes[node_id]


def nodes_to_reset(plan: Plan, state: RunState, edges: EdgeEvaluator, retry: Retry) -> list[Reset]:
    """Last first, so that no settled node ever follows a pending one. Refuses an unfit retry."""
    if state.status not in RUN_ENDED:
        status = RUN_STATUS_NAMES[state.status]
        raise WrongStateError(f"the run is {status}: only one that has ended can be retried")
    budget = state.budget if retry.budget is None else retry.budget
    if budget and (error := budget_error(state, budget)):
        raise WrongStateError(f"{error.message}; retry it with a larger one")
    planner = _RetryPlanner(plan, state, edges, retry)
    found, _ = planner.resets([name for name, node in plan.nodes.items() if not node.parent])
    if state.status == RUN_COMPLETED and not found:
        raise WrongStateError("the run is completed: say from which node it should run again")
    for node_id in sorted(retry.outputs.keys() - {reset.node_id for reset in found}):
        if any(each.id in planner.behind_new_question for each in lineage(state.nodes, node_id)):
            raise WrongStateError(
                f"node {quote(node_id)} cannot be given an output, since that needs a new "
                "approval, after which its parent starts afresh: retry without one, which keeps "
                "the approval, or fork the run with other params"
            )
        raise WrongStateError(
            f"node {quote(node_id)} cannot be given an output, since its parent is kept as it is "
            "or starts afresh: retry without one, or fork the run with other params"
        )
    return found


class _RetryPlanner:
    def __init__(self, plan: Plan, state: RunState, edges: EdgeEvaluator, retry: Retry) -> None:
        self._plan = plan
        self._state = state
        self._edges = edges
        self._outputs = retry.outputs
        self._named = set(top_level(state, retry.from_nodes))
        self._supplied = {find_node(state, node_id).id for node_id in retry.outputs}
        self.behind_new_question: set[str] = set()

    def resets(
        self, member_ids: Collection[str], also: Collection[str] = ()
    ) -> tuple[list[Reset], bool]:
        """For one graph's nodes. It also says whether they do more than the same failed work."""
        nodes = self._state.nodes
        members = {node_id: self._plan.nodes[node_id] for node_id in member_ids}
        named, supplied = self._named.intersection(members), self._supplied.intersection(members)
        own, rest = to_redo(members, self._state, self._edges, named, supplied.union(also))
        to_run = (own | rest) - supplied
        for node_id in sorted(supplied):
            self._check_supplied(members[node_id], to_run)

        changed = self._changed(members, named, rest)
        changed += [after for node_id in supplied for after in members[node_id].successors]
        inner: dict[str, list[Reset]] = {}
        # A parent whose own input stands goes on with the children that it has.
        for node_id in sorted(own - supplied):
            inner[node_id], differs = self._resets_inside(members[node_id])
            changed += [node_id] if differs else []

        lapsed = lapsed_approvals(members, changed, self._edges.questions)
        asked_again = with_descendants(members, lapsed)
        wanted = with_descendants(members, named)
        kept = work_to_keep(
            members,
            self._state,
            self._edges.questions,
            redo=rest | (own - asked_again),
            lapsed=lapsed,
            named=wanted,
        )
        self.behind_new_question |= asked_again
        rest = (rest | asked_again) - kept
        undone = (node_id for node_id in rest if nodes[node_id].status == COMPLETED)
        # Its new key is also what tells a supplied output from one that a fork inherited.
        renewed = with_descendants(members, undone) | supplied
        found: list[Reset] = []
        for node_id in in_order(members, own | rest)[::-1]:
            goes_on = node_id in inner and node_id not in rest
            if goes_on and not inner[node_id]:
                self._check_can_go_on(nodes[node_id])
            found += inner[node_id] if goes_on else ()
            drops_children = bool(nodes[node_id].children) and not goes_on
            found.append(Reset(node_id, drops_children, drops_children or node_id in renewed))
        return found, bool(changed or supplied)

    def _changed(
        self, members: Mapping[str, PlannedNode], named: set[str], rest: set[str]
    ) -> list[str]:
        """Those that run a second time, other than to try the same failed work again."""

        def changes(node: NodeState) -> bool:
            if node.id in named:
                # Nothing before it is redone, and it keeps its key.
                failed = node.error and node.start_time and not node.children
                return not (failed and rest.isdisjoint(members[node.id].upstream))
            return bool(node.start_time) or node.status in (COMPLETED, FAILED)

        # Clean-up runs again with every retry, and so may what merely follows it.
        clean_up: set[str] = set()
        for node_id in in_order(members, rest - named):
            node = members[node_id]
            follows = clean_up.issuperset(node.upstream) and not (node.condition or node.links)
            if follows or runs_regardless(node):
                clean_up.add(node_id)
        found = [name for name in rest - clean_up if changes(self._state.nodes[name])]
        # Any other node after it may read what it gives this time.
        repeated = (name for name in clean_up if changes(self._state.nodes[name]))
        following = (after for name in repeated for after in members[name].successors)
        return found + [name for name in following if name not in clean_up]

    def _resets_inside(self, parent: PlannedNode) -> tuple[list[Reset], bool]:
        nodes = self._state.nodes
        if not (children := nodes[parent.id].children):
            return [], False
        if isinstance(parent.type, ParentType) and parent.grows == parent.type.grows:
            children = parent.type.retryable_children([nodes[child] for child in children])
        found, differs = self.resets(children)
        if not found and parent.grows == "each":
            return self.resets(children, [child for child in children if nodes[child].error])
        return found, differs

    def _check_can_go_on(self, node: NodeState) -> None:
        if node.error and node.error.kind == ErrorKind.EXHAUSTED:
            raise WrongStateError(
                f"{quote(node.id)} has reached its maximum, and could only start afresh: "
                f"give `from` as {quote(node.id.partition('/')[0])} if that is wanted"
            )

    def _check_supplied(self, planned: PlannedNode, to_run: set[str]) -> None:
        node, name = self._state.nodes[planned.id], quote(planned.id)
        if node.status not in (FAILED, CANCELLED):
            status = NODE_STATUS_NAMES[node.status]
            raise WrongStateError(
                f"node {name} is {status}: only a failed node can be given an output"
            )
        if may_ask(planned.spec.type, planned.spec.params, self._plan.spec.templates):
            raise WrongStateError(
                f"node {name} needs a person's answer: retry the run to ask again"
            )
        if again := next((source for source in planned.upstream if source in to_run), None):
            raise WrongStateError(f"node {name} follows {quote(again)}, which must run again first")
        if not node.start_time and (why := self._why_it_would_not_run(planned)):
            raise WrongStateError(
                f"node {name} would not have run, so it cannot be given an output ({why}): "
                "retry without one, or from a node before it"
            )
        if planned.type and not planned.child and (check := planned.type.output_check):
            for mismatch in check.mismatches(decode(self._outputs[node.id])):
                raise InvalidRequestError(f"node {name}: {mismatch.describe('output')}")

    def _why_it_would_not_run(self, planned: PlannedNode) -> str:
        try:
            skip = self._edges.decide(planned)
        except EvaluationError as error:
            return str(error)
        return skip.message if skip else ""


def top_level(state: RunState, node_ids: Collection[str]) -> Collection[str]:
    for node_id in node_ids:
        if find_node(state, node_id).parent:
            raise InvalidRequestError(f"from cannot name a child such as {quote(node_id)}")
    return node_ids


def to_redo(
    members: Mapping[str, PlannedNode],
    state: RunState,
    edges: EdgeEvaluator,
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
        or edges.fails_run(node_id)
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


def in_order(nodes: Mapping[str, PlannedNode], chosen: Collection[str]) -> list[str]:
    return [node_id for layer in layers(nodes) for node_id in layer if node_id in chosen]
