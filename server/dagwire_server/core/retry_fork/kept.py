"""Completed work that stands although a question before it is asked again."""

from collections.abc import Mapping

from dagwire_server.base.errors import WrongStateError
from dagwire_server.base.values import quote
from dagwire_server.core.questions import Questions, can_be_kept, needed_sources
from dagwire_server.core.records import lineage
from dagwire_server.core.retry_fork.coverage import runs_regardless, side_effect_in
from dagwire_server.core.state import RunState
from dagwire_server.graph.plan import PlannedNode, layers, with_ancestors, with_descendants


def work_to_keep(
    members: Mapping[str, PlannedNode],
    state: RunState,
    questions: Questions,
    *,
    redo: set[str],
    lapsed: set[str],
    named: set[str],
) -> set[str]:
    """Of the nodes behind a question that is to be asked, those that need not run again.

    `redo` would run even if no approval had `lapsed`, and `named` is the part of it that the
    caller asked for. This refuses to repeat any other side effect that it cannot keep.
    """
    reset = redo | with_descendants(members, lapsed)
    asked = {name for name in reset if questions.guards(members[name])}
    if not asked:
        return set()
    behind = with_descendants(members, asked)
    unwanted = (behind - redo) | ((behind & questions.kept_work()) - named)
    order = [name for layer in layers(members) for name in layer if name in behind]
    kept: set[str] = set()
    for node in (members[name] for name in order if name in unwanted):
        redone = (up for up in node.upstream if up not in kept and up in reset)
        if (
            can_be_kept(node, state.nodes[node.id])
            and not questions.holds_approval(node)
            and all(up in asked and _ignores_answer(node, members[up]) for up in redone)
            and all(_stops_with(members[after], node.id) for after in node.successors)
        ):
            kept.add(node.id)
        elif done := side_effect_in(node, state):
            before = with_ancestors(members, [node.id]) & asked
            question = next(name for name in order if name in before)
            *_, top = lineage(state.nodes, question)
            raise WrongStateError(
                f"{quote(question)} must be asked again, and {quote(done)} would then run a "
                f"second time: give `from` as {quote(top.id)}, without an "
                "output, if that is wanted"
            )
    return kept


def _ignores_answer(node: PlannedNode, question: PlannedNode) -> bool:
    """Whether it only follows the question, so that other data could not change its result."""
    params = question.spec.params
    gives_data = question.spec.type != "human" or not isinstance(params, dict) or "schema" in params
    # A user's handler is given the outputs of the nodes that it follows.
    if gives_data and not (node.type and node.type.is_builtin):
        return False
    return node.upstream.count(question.id) == node.plain_sources.count(question.id)


def _stops_with(node: PlannedNode, source: str) -> bool:
    """A node that only tests a kept one's status would find it completed after a rejection too."""
    if runs_regardless(node):
        return True
    return node.spec.join == "all" and not node.spec.finally_ and source in needed_sources(node)
