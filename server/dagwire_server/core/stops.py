"""Which nodes a stop or the budget keeps from running."""

from collections.abc import Mapping

from dagwire_server.core.records import Error, Stop, lineage
from dagwire_server.core.state import RunState
from dagwire_server.graph.plan import PlannedNode


def doom_of(node_id: str, planned: Mapping[str, PlannedNode], state: RunState) -> Stop | None:
    """The stop above a node that applies to it. Clean-up, and all inside it, is spared."""
    found, spared = None, False
    for each in lineage(node_id):
        node = planned[each]
        spared |= node.spec.finally_
        stop = state.nodes[node.parent].stop if node.parent else state.stop
        if stop and (stop.forced or not spared) and not (found and stop.draining):
            found = stop
    return found


def over_budget(node_id: str, planned: Mapping[str, PlannedNode], state: RunState) -> Stop | None:
    """The stop that is due if this node wants to start."""
    budget, usage = state.spec.graph.budget, state.usage
    if budget is None or any(planned[each].spec.finally_ for each in lineage(node_id)):
        return None
    for name, spent, limit in (
        ("tokens", usage.input_tokens + usage.output_tokens, budget.tokens),
        ("cost", round(usage.cost, 9), budget.cost),
        ("nodes", state.started - bool(state.nodes[node_id].start_time), budget.nodes),
    ):
        if limit is not None and spent >= limit:
            message = f"the budget for {name} is spent: {spent:,} of {limit:,}"
            return Stop(Error("BUDGET_EXCEEDED", message), False, forced=False, draining=True)
    return None
