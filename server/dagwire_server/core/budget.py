"""Whether a run's budget is spent, and how many attempts it can afford to have under way."""

from collections import defaultdict, deque
from collections.abc import Iterator

import msgspec

from dagwire.execution.reports import Usage
from dagwire_server.base.limits import FIRST_SPENDERS, FREE_SPENDERS
from dagwire_server.core.records import Error, NodeState
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import COMPLETED, RUNNING
from dagwire_server.graph.spec import BudgetSpec

_RELEASED_PER_ENDING = 2
"""More than one, so that the number under way can grow."""


def budget_error(state: RunState, budget: BudgetSpec, *, restarts: bool = False) -> Error | None:
    return _error(
        [*_amounts(state.usage, budget), ("nodes", state.started - restarts, budget.nodes)]
    )


def clean_up_error(state: RunState, budget: BudgetSpec) -> Error | None:
    """Clean-up runs although the budget is spent, but not once the run has spent it twice."""
    amounts = _amounts(state.usage, budget)
    return _error([amount for amount in amounts if amount[1] > 2 * (amount[2] or 0)])


def _amounts(usage: Usage, budget: BudgetSpec) -> list[tuple[str, float, float | None]]:
    return [("tokens", usage.tokens, budget.tokens), ("cost", round(usage.cost, 9), budget.cost)]


def _error(amounts: list[tuple[str, float, float | None]]) -> Error | None:
    for name, spent, limit in amounts:
        if limit is not None and spent >= limit:
            message = f"the budget for {name} is spent: {spent:,} of {limit:,}"
            return Error("BUDGET_EXCEEDED", message)
    return None


class _Work(msgspec.Struct):
    """The attempts of one type."""

    under_way: int = 0
    window: int = FIRST_SPENDERS
    """How many may be under way."""
    paid: int = 0
    spent: Usage = Usage()
    held: deque[str] = msgspec.field(default_factory=deque)

    def learn(self, node: NodeState) -> None:
        # A free attempt says nothing about the next one, so only those that paid widen the window.
        if any(node.attempt_usage):
            self.paid, self.spent = self.paid + 1, self.spent.plus(node.attempt_usage)
            self.window += 1
        elif node.status == COMPLETED and self.window < FREE_SPENDERS:
            self.window += 1


class Spending:
    """Holds back attempts while those under way may use up what is left of the tokens or the cost.

    Nobody knows what an attempt costs until it reports, so each type starts with a few.
    """

    def __init__(self, state: RunState, budget: BudgetSpec) -> None:
        self._state = state
        self._budget = budget
        self._types: defaultdict[str, _Work] = defaultdict(_Work)
        self._under_way: dict[str, Usage | None] = {}
        """By node: what it has reported since the first report that found the budget spent."""
        for node in state.nodes.values():
            if any(node.attempt_usage) and node.status != RUNNING:
                self._types[node.type].learn(node)

    def admits(self, node: NodeState) -> bool:
        """If it does not, `update` or `take_held` gives the node back later."""
        work = self._types[node.type]
        if not self._under_way or (work.under_way < work.window and not self._is_committed()):
            return True
        work.held.append(node.id)
        return False

    def begin(self, node: NodeState) -> None:
        self._under_way[node.id] = None
        self._types[node.type].under_way += 1

    def update(self, node: NodeState) -> Iterator[str]:
        """After any change to a node. Gives those that were held back, and may now try again."""
        if node.id not in self._under_way or node.status == RUNNING:
            return
        del self._under_way[node.id]
        self._types[node.type].under_way -= 1
        self._types[node.type].learn(node)
        for work in self._types.values():
            for _ in range(min(len(work.held), _RELEASED_PER_ENDING)):
                yield work.held.popleft()

    def take_held(self) -> Iterator[str]:
        """With nothing under way no ending will come, and those released may wait at a key."""
        for work in self._types.values() if not self._under_way else ():
            while work.held:
                yield work.held.popleft()

    def runaway_error(self, node: NodeState, usage: Usage) -> Error | None:
        """After a report. An attempt may finish, but not spend a whole second budget doing so."""
        error = _error(_amounts(self._state.usage, self._budget))
        if not error or node.id not in self._under_way:
            return None
        earlier = self._under_way[node.id]
        self._under_way[node.id] = since = Usage() if earlier is None else earlier.plus(usage)
        return error if any(since) and _error(_amounts(since, self._budget)) else None

    def _is_committed(self) -> bool:
        """Whether the budget is spent if those under way cost what their types have so far."""
        tokens, cost = float(self._state.usage.tokens), self._state.usage.cost
        for kind in self._types.values():
            if kind.paid:
                tokens += kind.under_way * kind.spent.tokens / kind.paid
                cost += kind.under_way * kind.spent.cost / kind.paid
        return bool(_error(_amounts(Usage(int(tokens), 0, cost), self._budget)))
