"""Which nodes a stop or the budget keeps from running."""

import math
from collections.abc import Mapping

from dagwire_server.core.records import Error, Stop, lineage
from dagwire_server.core.state import RunState
from dagwire_server.graph.plan import PlannedNode
from dagwire_server.graph.spec import BudgetSpec
from dagwire_server.limits import FIRST_SPENDERS


def doom_of(node_id: str, planned: Mapping[str, PlannedNode], state: RunState) -> Stop | None:
    """The stop above a node that applies to it. Clean-up, and all inside it, is spared."""
    found, spared = None, False
    for each in lineage(node_id):
        node = planned[each]
        spared |= _cleans_up(node)
        stop = state.nodes[node.parent].stop if node.parent else state.stop
        if stop and (stop.forced or not spared) and not (found and stop.draining):
            found = stop
    return found


def over_budget(node_id: str, planned: Mapping[str, PlannedNode], state: RunState) -> Stop | None:
    """The stop that is due if this node wants to start."""
    if state.budget is None or any(_cleans_up(planned[each]) for each in lineage(node_id)):
        return None
    error = budget_error(state, state.budget, restarts=bool(state.nodes[node_id].start_time))
    return Stop(error, cancelled=False, forced=False, draining=True) if error else None


def budget_error(state: RunState, budget: BudgetSpec, *, restarts: bool = False) -> Error | None:
    for name, spent, limit in [
        *_money(state, budget),
        ("nodes", state.started - restarts, budget.nodes),
    ]:
        if limit is not None and spent >= limit:
            return Error(
                "BUDGET_EXCEEDED", f"the budget for {name} is spent: {spent:,} of {limit:,}"
            )
    return None


def affordable_calls(state: RunState) -> float:
    """How many model calls may be under way: what is left pays for that many average ones."""
    most = math.inf
    for _, spent, limit in _money(state, state.budget) if state.budget else ():
        if limit is not None and not state.charges:
            most = FIRST_SPENDERS
        elif limit is not None and spent:
            most = min(most, (limit - spent) * state.charges / spent)
    return most


def _money(state: RunState, budget: BudgetSpec) -> list[tuple[str, float, float | None]]:
    usage = state.usage
    return [
        ("tokens", usage.input_tokens + usage.output_tokens, budget.tokens),
        ("cost", round(usage.cost, 9), budget.cost),
    ]


def _cleans_up(node: PlannedNode) -> bool:
    """A model's plan could otherwise escape every stop by calling all its work clean-up."""
    return node.spec.finally_ and not (node.frame and node.frame.computed)
