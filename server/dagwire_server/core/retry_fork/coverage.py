"""What an approval covers: the nodes that were behind the question, once, with the same values."""

from collections.abc import Iterable, Mapping

from dagwire_server.base.errors import WrongStateError
from dagwire_server.base.values import quote
from dagwire_server.core.questions import Questions
from dagwire_server.core.records import NodeState
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import COMPLETED, SETTLED, WAITING
from dagwire_server.graph.plan import Plan, PlannedNode, layers


def lapsed_approvals(
    members: Mapping[str, PlannedNode], changed: Iterable[str], questions: Questions
) -> set[str]:
    """The nodes that must ask again if the `changed` ones run a second time, or on new values.

    All that follows a new answer runs again too, and so may need further answers.
    """
    lapsed: set[str] = set()
    redone: set[str] = set()
    visited: set[str] = set()
    forward = [*changed]
    while forward:
        if (node := members[forward.pop()]).id in redone:
            continue
        redone.add(node.id)
        forward += node.successors
        backward = [] if runs_regardless(node) or _is_pure(node) else [*node.upstream]
        while backward:
            if (source := members[backward.pop()]).id in visited:
                continue
            visited.add(source.id)
            backward += _guarding_sources(source, members, questions)
            if questions.holds_approval(source):
                lapsed.add(source.id)
                forward.append(source.id)
    return lapsed


def check_extension(
    plan: Plan, state: RunState, added: Mapping[str, PlannedNode], questions: Questions
) -> None:
    """Refuses work that the answer to an earlier question would seem to cover."""
    if all(source in added for node in added.values() for source in node.upstream):
        return
    asks_anew: set[str] = set()
    backward: list[tuple[str, str]] = []
    order = (added[node_id] for layer in layers(added) for node_id in layer)
    for node in order:
        if questions.guards(node) or not asks_anew.isdisjoint(node.upstream):
            asks_anew.add(node.id)
        elif not _is_pure(node):
            backward += [(node.id, source) for source in node.upstream]

    visited: set[str] = set()
    may_be_asked = False
    while backward:
        node_id, source_id = backward.pop()
        if source_id in visited or source_id in questions.unguarded:
            continue
        visited.add(source_id)
        if source_id in added:
            backward += [(node_id, up) for up in added[source_id].upstream]
            continue
        if questions.guards(source := plan.nodes[source_id]):
            status = state.nodes[source_id].status
            may_be_asked |= status not in SETTLED
            if status == WAITING or questions.holds_approval(source):
                raise WrongStateError(
                    f"{quote(node_id)} would follow {quote(source_id)}, which was asked without "
                    f"it: send a new human node as well, and make {quote(node_id)} depend on that"
                )
        backward += [(node_id, up) for up in _guarding_sources(source, plan.nodes, questions)]
    if not may_be_asked:
        questions.unguarded |= visited.difference(added)


def acted(node: NodeState) -> bool:
    """Whether it has begun work that is not safe to repeat."""
    return bool(node.start_time) and not node.idempotent


def runs_regardless(node: PlannedNode) -> bool:
    """Clean-up needs no approval, since it also runs after a rejection."""
    return (node.spec.finally_ or node.spec.join == "always") and not node.condition


def _is_pure(node: PlannedNode) -> bool:
    return bool(node.type and node.type.evaluate)


def side_effect_in(planned: PlannedNode, state: RunState) -> str:
    """The id of the node, or of one inside it, that has completed and is not safe to repeat."""
    node, kind = state.nodes[planned.id], planned.type
    if node.status == COMPLETED and not node.start_time:
        # The result was inherited or supplied, so only the plan can say what made it.
        idempotent = planned.spec.idempotent
        if idempotent is None:
            idempotent = _is_pure(planned) or bool(kind and kind.idempotent and not kind.grows)
        return "" if idempotent else node.id
    pending = [node]
    while pending:
        if (node := pending.pop()).status == COMPLETED and acted(node):
            return node.id
        pending += [state.nodes[child] for child in node.children or ()]
    return ""


def _guarding_sources(
    node: PlannedNode, members: Mapping[str, PlannedNode], questions: Questions
) -> list[str]:
    if not runs_regardless(node):
        return node.upstream
    # It may still pass an answer on, to a condition further down.
    return [source for source in node.upstream if questions.guards(members[source])]
