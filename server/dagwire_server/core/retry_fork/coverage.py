"""What an approval covers: the nodes that were behind the question, once, with the same values."""

from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

from dagwire_server.base.errors import WrongStateError
from dagwire_server.base.values import quote
from dagwire_server.core.questions import Questions
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import WAITING
from dagwire_server.graph.plan import Plan, PlannedNode, layers

_UNGUARDED: WeakKeyDictionary[RunState, set[str]] = WeakKeyDictionary()
"""Nodes known to follow no question, lest each extension of a long chain walk all of it."""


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
        backward = [] if runs_regardless(node) else [*node.upstream]
        while backward:
            if (source := members[backward.pop()]).id in visited:
                continue
            visited.add(source.id)
            backward += _guarding_sources(source, members, questions)
            if questions.holds_approval(source):
                lapsed.add(source.id)
                forward.append(source.id)
    return lapsed


def check_extension(plan: Plan, state: RunState, added: Mapping[str, PlannedNode]) -> None:
    """Refuses nodes that the answer to an earlier question would seem to cover."""
    if all(source in added for node in added.values() for source in node.upstream):
        return
    questions = Questions(plan, state)
    unguarded = _UNGUARDED.setdefault(state, set())
    asks_anew: set[str] = set()
    backward: list[tuple[str, str]] = []
    order = (added[node_id] for layer in layers(added) for node_id in layer)
    for node in order:
        if questions.guards(node) or not asks_anew.isdisjoint(node.upstream):
            asks_anew.add(node.id)
        else:
            backward += [(node.id, source) for source in node.upstream if source not in added]

    visited: set[str] = set()
    met_question = False
    while backward:
        node_id, source_id = backward.pop()
        if source_id in visited or source_id in unguarded:
            continue
        visited.add(source_id)
        if questions.guards(source := plan.nodes[source_id]):
            met_question = True
            if state.nodes[source_id].status == WAITING or questions.holds_approval(source):
                raise WrongStateError(
                    f"{quote(node_id)} would follow {quote(source_id)}, which was asked without "
                    f"it: send a new human node as well, and make {quote(node_id)} depend on that"
                )
        backward += [(node_id, up) for up in _guarding_sources(source, plan.nodes, questions)]
    if not met_question:
        unguarded |= visited


def runs_regardless(node: PlannedNode) -> bool:
    """Clean-up needs no approval, since it also runs after a rejection."""
    return (node.spec.finally_ or node.spec.join == "always") and not node.condition


def _guarding_sources(
    node: PlannedNode, members: Mapping[str, PlannedNode], questions: Questions
) -> list[str]:
    if not runs_regardless(node):
        return node.upstream
    # It may still pass an answer on, to a condition further down.
    return [source for source in node.upstream if questions.guards(members[source])]
