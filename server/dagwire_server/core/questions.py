"""Which nodes stand for a person's decision, and whether that was given."""

from dagwire.execution.reports import ErrorKind
from dagwire_server.base.values import decode
from dagwire_server.core.records import NodeState
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import COMPLETED, SKIPPED
from dagwire_server.graph.plan import Plan, PlannedNode
from dagwire_server.graph.spec import FORKED_FROM as FORKED_FROM
from dagwire_server.graph.tools import may_ask

CHANGED_PARAMS, CHANGED_INPUT = "dagwire.changed_params", "dagwire.changed_input"
"""A fork's labels: the nodes whose params, and the input keys, that forking has changed."""
SUPPLIED_METADATA = '{"supplied":true}'
"""Of a supplied output that a fork has inherited."""


def is_rejected(node: NodeState) -> bool:
    return node.error is not None and node.error.kind == ErrorKind.REJECTED


def is_supplied(node: NodeState) -> bool:
    """Whether a retry completed it with a given output, perhaps ahead of a new question."""
    return node.status == COMPLETED and not node.start_time and node.generation > 0


def was_supplied(node: NodeState) -> bool:
    """In this run, or in one that it is a fork of."""
    return is_supplied(node) or (node.metadata == SUPPLIED_METADATA and not node.start_time)


def needed_sources(node: PlannedNode) -> list[str]:
    """The nodes that it has an edge from, or whose output it cannot do without."""
    linked = (link.source for link in node.links or ())
    return [*node.plain_sources, *linked, *(node.needs or ())]


def can_be_kept(planned: PlannedNode, node: NodeState) -> bool:
    """Whether it completed, and no answer but a rejection could have kept it from running."""
    spec = planned.spec
    is_plain = spec.join == "all" and not (spec.finally_ or planned.condition or planned.links)
    return is_plain and node.status == COMPLETED and not was_supplied(node)


class Questions:
    """In a fork, the plan is the fork's, and lacks the children of the earlier run's state."""

    def __init__(self, plan: Plan, state: RunState) -> None:
        self._plan = plan
        self._state = state
        self._unanswered: dict[str, bool] = {}
        self.unguarded: set[str] = set()
        """Nodes that no approval can cover before a retry, so an extension need not walk them."""

    def guards(self, planned: PlannedNode) -> bool:
        """Whether it can hold a question on which the nodes after it depend.

        An agent's questions do not count, since it goes on after a rejection.
        """
        spec = planned.spec
        return spec.type in ("human", "graph") and may_ask(
            spec.type, spec.params, self._plan.spec.templates, in_agents=False
        )

    def holds_approval(self, planned: PlannedNode) -> bool:
        """Whether a person has approved it, or a question inside it."""
        if not self.guards(planned):
            return False
        pending = [self._state.nodes[planned.id]]
        while pending:
            node = pending.pop()
            if node.children:
                pending += () if node.type == "agent" else self._nodes(node.children)
            elif node.type == "human" and node.status == COMPLETED:
                if not _is_automatic(node):
                    return True
            elif (
                is_inherited(node, self._state) and node.status != SKIPPED and not is_rejected(node)
            ):
                return True
        return False

    def kept_work(self) -> set[str]:
        """The nodes that a retry or a fork kept behind a question that is not yet approved."""
        planned, nodes = self._plan.nodes, self._state.nodes
        is_fork = FORKED_FROM in self._state.spec.origin
        pending = [
            node.id
            for node in nodes.values()
            if (is_fork or node.generation)
            and node.status != COMPLETED
            and node.id in planned
            and self.guards(planned[node.id])
        ]
        kept: set[str] = set()
        while pending:
            for after in planned[source := pending.pop()].successors:
                is_new = after not in kept and can_be_kept(planned[after], nodes[after])
                if is_new and source in needed_sources(planned[after]):
                    kept.add(after)
                    pending.append(after)
        return kept

    def lacks_answer(self, node_id: str) -> bool:
        """For a node that failed or was cancelled: whether a question in it went unanswered."""
        if node_id not in self._unanswered:
            node, planned = self._state.nodes[node_id], self._plan.nodes[node_id]
            spec = planned.spec
            self._unanswered[node_id] = (
                may_ask(spec.type, spec.params, self._plan.spec.templates)
                and not (is_rejected(node) or is_inherited(node, self._state))
                and self._lacks_answer(node)
            )
        return self._unanswered[node_id]

    def _lacks_answer(self, node: NodeState) -> bool:
        if node.status == COMPLETED or (node.status == SKIPPED and not node.failed_upstream):
            return False
        if node.children:
            children = self._nodes(node.children)
            if node.type == "agent":
                # It has already gone on from whatever else became of its questions.
                children = [child for child in children if child.stopped]
            return any(map(self._lacks_answer, children))
        planned = self._plan.nodes.get(node.id)
        if planned is None:
            return node.type in ("human", "graph")
        return self.guards(planned) and not (is_rejected(node) and "rejected" in planned.handled)

    def _nodes(self, node_ids: list[str]) -> list[NodeState]:
        return [self._state.nodes[node_id] for node_id in node_ids]


def is_inherited(node: NodeState, state: RunState) -> bool:
    """A fork takes over results as it starts, and those of parents without their children."""
    is_fork = FORKED_FROM in state.spec.origin
    return is_fork and not node.attempts and node.end_time == state.start_time


def _is_automatic(question: NodeState) -> bool:
    """Read from the output, which is all that a fork has. A `for_each` leaves a list of them."""
    if not isinstance(question.output, str):
        return False
    output = decode(question.output)
    answers = output if isinstance(output, list) else [output]
    return all(isinstance(answer, dict) and answer.get("automatic") for answer in answers)
