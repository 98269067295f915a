"""Whether a node runs, once everything that it waits for has settled."""

from typing import NamedTuple

from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import CANCELLED, COMPLETED, FAILED, SKIPPED
from dagwire_server.graph.plan import Link, Plan, PlannedNode
from dagwire_server.values import quote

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


class Router:
    def __init__(self, plan: Plan, state: RunState, scope: RunScope) -> None:
        self._planned = plan.nodes
        self._nodes = state.nodes
        self._scope = scope

    def decide(self, node: PlannedNode) -> Skip | None:
        """None lets the node run. Raises EvaluationError if a condition cannot be evaluated."""
        if node.links or not self._all_completed(node.upstream):
            skip = self._follow_edges(node) or self._check_needs(node)
            if skip:
                return skip
        if node.condition and not node.condition.holds(self._scope.at(node)):
            return Skip(f"its condition is false: {node.condition.text}")
        return None

    def fails_run(self, node_id: str) -> bool:
        """For a child: whether it fails its parent."""
        planned = self._planned[node_id]
        outcome = self._outcome(node_id)
        return (
            self._nodes[node_id].status in (FAILED, CANCELLED)
            and not planned.spec.allow_failure
            and not (outcome == "rejected" and outcome in planned.handled)
        )

    def cut_by(self, node: PlannedNode, failed_node: str) -> Skip | None:
        """The skip of a node that follows a failure, found without evaluating anything."""
        if failed_node and node.spec.join != "always":
            for source in node.upstream:
                if failed_node in (source, self._nodes[source].failed_upstream):
                    skip = self._skip_after(source)
                    return skip._replace(message=f"{skip.message}, and fail_fast stopped the run")
        return None

    def _all_completed(self, node_ids: list[str]) -> bool:
        nodes = self._nodes
        for node_id in node_ids:  # noqa: SIM110 - a generator would double the cost of a plain node
            if nodes[node_id].status != COMPLETED:
                return False
        return True

    def _follow_edges(self, node: PlannedNode) -> Skip | None:
        taken: set[str] = set()
        untaken: list[Skip] = []
        conditional: list[Link] = []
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
                if condition and not condition.holds(self._scope.at(node, source)):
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

    def _check_needs(self, node: PlannedNode) -> Skip | None:
        if not node.needs or node.spec.join != "all" or node.spec.finally_:
            return None
        expected = {link.source for link in node.links or () if link.on != "completed"}
        missing = [
            self._skip_after(source)
            for source in sorted(node.needs - expected)
            if self._nodes[source].status == SKIPPED
            or self.fails_run(source)
            or self._outcome(source) == "rejected"
        ]
        if not missing:
            return None
        skip = next((skip for skip in missing if skip.failed_node), missing[0])
        advice = "this node reads its output"
        if self._nodes[skip.cause_node].status == SKIPPED:
            advice += "; give a default with `??` to run without it"
        return skip._replace(message=f"{skip.message}, and {advice}")

    def _outcome(self, node_id: str) -> str:
        node = self._nodes[node_id]
        if node.status == FAILED and node.error and node.error.reason == "REJECTED":
            return "rejected"
        return _ENDED.get(node.status, "")

    def _ended_as(self, source: str, on: str) -> bool:
        outcome, planned = self._outcome(source), self._planned[source]
        if outcome == on:
            return True
        return (
            on == "completed"
            and planned.spec.allow_failure
            and self._nodes[source].status in (FAILED, CANCELLED)
            and outcome != "rejected"
            and "failed" not in planned.handled
        )

    def _skip_after(self, source: str, on: str = "completed") -> Skip:
        node = self._nodes[source]
        failed_node = source if self.fails_run(source) else node.failed_upstream
        message = f"{quote(source)} {_ENDED[node.status]}"
        if node.failed_upstream:
            message += f" because of {quote(node.failed_upstream)}"
        if on != "completed":
            message += f", and the edge from it is `on: {on}`"
        return Skip(message, source, failed_node)
