"""Whether a node runs, once everything that it waits for has settled."""

from functools import cached_property
from typing import NamedTuple

from dagwire_server.base.values import quote
from dagwire_server.core.edges import NOT_TAKEN, TAKEN, UNDECIDED, EdgeState, implied_sources
from dagwire_server.core.questions import Questions, is_rejected, is_supplied
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import CANCELLED, COMPLETED, FAILED, SETTLED, SKIPPED
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.plan import Edge, Plan, PlannedNode

_TAKEN = bytes([TAKEN])
_ENDED = {
    COMPLETED: "completed",
    FAILED: "failed",
    SKIPPED: "was skipped",
    CANCELLED: "was cancelled",
}


class Skip(NamedTuple):
    message: str
    cause_node: str = ""
    failed_node: str = ""


class EdgeEvaluator:
    def __init__(self, plan: Plan, state: RunState, scope: RunScope) -> None:
        self._planned = plan.nodes
        self._nodes = state.nodes
        self._scope = scope
        self._plan = plan
        self._state = state
        self._is_in_order = state.is_in_order
        self._evaluated: dict[tuple[str, int], bool] = {}
        """By target and edge: whether its condition held, until `states` has reported that."""
        self._void: dict[str, Skip | None] = {}

    @cached_property
    def questions(self) -> Questions:
        return Questions(self._plan, self._state)

    def all_taken(self, node: PlannedNode) -> bytes | None:
        """The states of its edges if it runs with nothing to decide, as most nodes do."""
        if node.links or node.condition or (not self._is_in_order and self._given):
            return None
        nodes, count = self._nodes, len(node.plain_sources)
        for source in node.upstream:
            if nodes[source].status != COMPLETED:
                return None
        if node.follows or len(node.upstream) > count:
            count += len(implied_sources(node)) + len(node.follows)
        return _TAKEN * count

    def decide(self, node: PlannedNode) -> Skip | None:
        """None lets the node run. Raises EvaluationError if a condition cannot be evaluated."""
        if node.links or self._given or not self._all_completed(node.upstream):
            skip = self._follow_edges(node) or self._check_needs(node)
            if skip:
                return skip
        if node.condition and not node.condition.holds(self._scope.at(node)):
            return Skip(f"its condition is false: {node.condition.text}")
        return None

    def states(self, node: PlannedNode, skip: Skip | None) -> bytes:
        """What became of each edge into a node that has just been decided, in the log's order."""

        def state(source: str, on: str, holds: bool | None) -> EdgeState:
            if self._nodes[source].status not in SETTLED:
                return UNDECIDED
            if holds is False or not self._ended_as(source, on):
                return NOT_TAKEN
            return TAKEN if holds else UNDECIDED

        states = [state(source, "completed", True) for source in node.plain_sources]
        for link in node.links or ():
            holds = self._evaluated.pop((node.id, id(link)), None if link.condition else True)
            states.append(state(link.source, link.on, holds))
        missing = {skip.cause_node, *self._missing_sources(node)} if skip else ()
        for source in implied_sources(node):
            states.append(NOT_TAKEN if source in missing else self._implied_state(node, source))
        return bytes(states) + _TAKEN * len(node.follows)

    def _implied_state(self, node: PlannedNode, source_id: str) -> EdgeState:
        """One that was to bring an output is not taken if its source left none."""
        source = self._nodes[source_id]
        if source.status not in SETTLED:
            return UNDECIDED
        left_none = source.status != COMPLETED and source.output in ("", "null")
        return NOT_TAKEN if left_none and node.reads_output_of(source_id) else TAKEN

    def fails_run(self, node_id: str) -> bool:
        """For a child: whether it fails its parent."""
        if self._nodes[node_id].status not in (FAILED, CANCELLED):
            return False
        planned, outcome = self._planned[node_id], self._outcome(node_id)
        if outcome == "rejected":
            # A sub-graph that completed would let the rejection through to what follows it.
            in_sub_graph = planned.parent and self._planned[planned.parent].grows == "graph"
            excused = planned.spec.allow_failure and not in_sub_graph
            return not (excused or outcome in planned.handled)
        if not planned.spec.allow_failure:
            return True
        # An unanswered question excuses nothing, though an edge may lead to another way out.
        return outcome not in planned.handled and self.questions.lacks_answer(node_id)

    def voided(self, node_id: str) -> Skip | None:
        """For a node that was settled before its sources: why it would have been skipped.

        Such a node stands for a skipped one. Otherwise cancelling it, keeping it or supplying its
        output would lead round whatever comes before it.
        """
        if not self._is_early(node_id):
            return None
        # Sources first, and without recursion, since a cancel can leave a long chain of these.
        pending = [node_id]
        while pending:
            if (planned := self._planned[pending[-1]]).id in self._void:
                pending.pop()
            elif sources := [
                up for up in planned.upstream if up not in self._void and self._is_early(up)
            ]:
                pending += sources
            else:
                try:
                    self._void[planned.id] = self.decide(planned)
                except EvaluationError as error:
                    self._void[planned.id] = Skip(str(error))
        return self._void[node_id]

    def cut_by(self, node: PlannedNode, failed_node: str) -> Skip | None:
        """The skip of a node that follows a failure, found without evaluating anything."""
        if failed_node and node.spec.join != "always":
            for source in node.upstream:
                if failed_node in (source, self._nodes[source].failed_upstream):
                    skip = self._skip_after(source)
                    return skip._replace(message=f"{skip.message}, and fail_fast stopped the run")
        return None

    @cached_property
    def _given(self) -> set[str]:
        """Nodes completed ahead of their turn by a retry or a fork, which has a new evaluator."""
        if self._state.is_in_order:
            return set()
        supplied = {n.id for n in self._nodes.values() if n.generation and is_supplied(n)}
        return supplied | self.questions.kept_work()

    def _is_early(self, node_id: str) -> bool:
        node = self._nodes[node_id]
        if node.status == CANCELLED:
            return not node.start_time and self._planned[node_id].spec.allow_failure
        return node_id in self._given

    def _all_completed(self, node_ids: list[str]) -> bool:
        return all(self._nodes[node_id].status == COMPLETED for node_id in node_ids)

    def _follow_edges(self, node: PlannedNode) -> Skip | None:
        taken: set[str] = set()
        untaken: list[Skip] = []
        conditional: list[Edge] = []
        for source in node.plain_sources:
            if self._ended_as(source, "completed"):
                taken.add(source)
            else:
                untaken.append(self._skip_after(source))
        for link in node.links or ():
            if self._ended_as(link.source, link.on):
                conditional.append(link)
            else:
                untaken.append(self._skip_after(link.source, link.on))

        join = "always" if node.spec.finally_ else node.spec.join
        # Where the answer is already no, a condition may well read what is not there.
        if not (join == "all" and (untaken or self._check_needs(node))):
            for link in conditional:
                source, condition = link.source, link.condition
                holds = not condition or condition.holds(self._scope.at(node, source))
                self._evaluated[node.id, id(link)] = holds
                if condition and not holds:
                    why = f"the condition on the edge from {quote(source)} is false"
                    untaken.append(Skip(f"{why}: {condition.text}", source))
                else:
                    taken.add(source)

        if join == "always" or not untaken:
            return None
        for skip in untaken:
            if skip.failed_node and (join == "all" or skip.cause_node not in taken):
                if any(link.source == skip.cause_node for link in conditional):
                    advice = "its edge for that was taken, but not its plain edge; remove that one"
                    return skip._replace(message=f"{skip.message}: {advice}")
                return skip
        if join == "any":
            why = f"no incoming edge was taken: {untaken[0].message}"
            return None if taken else untaken[0]._replace(message=why)
        if taken or len(untaken) < len(node.plain_sources) + len(node.links or ()):
            advice = "to run when one incoming edge is taken, set `join: any`"
            return untaken[0]._replace(message=f"{untaken[0].message}; {advice}")
        return untaken[0]

    def _missing_sources(self, node: PlannedNode) -> list[str]:
        """The nodes whose outputs it cannot do without, and will not get."""
        if not node.needs or node.spec.join != "all" or node.spec.finally_:
            return []
        expected = {link.source for link in node.links or () if link.on != "completed"}
        return [
            source
            for source in sorted(node.needs - expected)
            if self._is_lost(source)
            or (self._nodes[source].status == SKIPPED and not self._can_do_without(node, source))
        ]

    def _check_needs(self, node: PlannedNode) -> Skip | None:
        if not (node.needs and (sources := self._missing_sources(node))):
            return None
        missing = [self._skip_after(source) for source in sources]
        skip = next((skip for skip in missing if skip.failed_node), missing[0])
        advice = "this node reads its output"
        if self._nodes[skip.cause_node].status == SKIPPED:
            advice += "; give a default with `??` to run without it"
        return skip._replace(message=f"{skip.message}, and {advice}")

    def _is_lost(self, source: str) -> bool:
        return self.fails_run(source) or self._withholds(source) or bool(self.voided(source))

    def _can_do_without(self, node: PlannedNode, skipped: str) -> bool:
        """`??` makes up for a branch that was not taken, but never for a failure or a refusal."""
        others = node.read_instead_of(skipped, self._scope.at(node))
        return others is not None and not any(
            self._is_lost(source) or self._nodes[source].failed_upstream
            for source in (skipped, *others)
        )

    def _outcome(self, node_id: str) -> str:
        node = self._nodes[node_id]
        if is_rejected(node):
            return "rejected"
        return _ENDED.get(node.status, "")

    def _withholds(self, node_id: str) -> bool:
        """Whether it holds a question that was rejected or never answered."""
        node = self._nodes[node_id]
        return is_rejected(node) or (
            node.status in (FAILED, CANCELLED) and self.questions.lacks_answer(node_id)
        )

    def _ended_as(self, source: str, on: str) -> bool:
        outcome, planned = self._outcome(source), self._planned[source]
        excused = (
            on == "completed"
            and planned.spec.allow_failure
            and self._nodes[source].status in (FAILED, CANCELLED)
            and "failed" not in planned.handled
            and not self._withholds(source)
        )
        return (outcome == on or excused) and not self.voided(source)

    def _skip_after(self, source: str, on: str = "completed") -> Skip:
        if skip := self.voided(source):
            message = f"the turn of {quote(source)} never came"
            if cause := skip.failed_node or skip.cause_node:
                message += f" because of {quote(cause)}"
            return Skip(message, source, source if self.fails_run(source) else skip.failed_node)
        node = self._nodes[source]
        failed_node = source if self.fails_run(source) else node.failed_upstream
        message = f"{quote(source)} {_ENDED[node.status]}"
        if node.failed_upstream:
            message += f" because of {quote(node.failed_upstream)}"
        if on != "completed":
            message += f", and the edge from it is `on: {on}`"
        return Skip(message, source, failed_node)


class EarlyEdgeEvaluator(EdgeEvaluator):
    """Reports the edges into a node that a retry or a fork settles ahead of its turn.

    It takes each source's status as it stands, since what comes before that may be undecided.
    """

    def voided(self, node_id: str) -> None:
        return None
