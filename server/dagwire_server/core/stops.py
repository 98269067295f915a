"""Which nodes a stop or the budget keeps from running."""

from collections.abc import Mapping

from dagwire_server.core.budget import budget_error, clean_up_error
from dagwire_server.core.records import Stop, lineage
from dagwire_server.core.state import RunState
from dagwire_server.graph.plan import PlannedNode


def stop_for(node_id: str, planned: Mapping[str, PlannedNode], state: RunState) -> Stop | None:
    """The stop above a node that applies to it. Clean-up, and all inside it, is spared."""
    found, spared = None, False
    for node in lineage(planned, node_id):
        spared |= _cleans_up(node)
        stop = state.nodes[node.parent].stop if node.parent else state.stop
        if stop and (stop.forced or not spared) and not (found and stop.draining):
            found = stop
    return found


def over_budget(node_id: str, planned: Mapping[str, PlannedNode], state: RunState) -> Stop | None:
    """The stop that is due if this node wants to start."""
    if state.budget is None:
        return None
    if any(map(_cleans_up, lineage(planned, node_id))):
        kind = planned[node_id].type
        error = clean_up_error(state, state.budget) if kind and kind.may_spend else None
        return Stop(error, cancelled=False, forced=True) if error else None
    error = budget_error(state, state.budget, restarts=bool(state.nodes[node_id].start_time))
    return Stop(error, cancelled=False, forced=False, draining=True) if error else None


def _cleans_up(node: PlannedNode) -> bool:
    """A model's plan could otherwise escape every stop by calling all its work clean-up."""
    return node.spec.finally_ and not (node.frame and node.frame.computed)
