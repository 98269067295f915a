"""The steps of a run that wait for values, and the one load that is under way for them."""

from collections import deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from dagwire_server.base.limits import LOAD_BYTES, STEP_NODES
from dagwire_server.core.records import Stored
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import SETTLED
from dagwire_server.core.values import NotLoadedError, Values


class _Step(NamedTuple):
    node_id: str
    wanted: list[Stored]
    resume: Callable[[], object]


class Loads:
    def __init__(self, state: RunState, values: Values) -> None:
        self.deferred: dict[str, object] = {}
        """The nodes that wait, with what will requeue each. "" stands for the run's own ending."""
        self.served: list[str] = []
        """The nodes for which the latest load was."""
        self._state = state
        self._values = values
        self._by_parent: dict[str, deque[_Step]] = {}
        """They take turns, so that a long fan-out does not hold up the rest of its run."""
        self._under_way: list[_Step] | None = None

    def defer(self, node_id: str, missing: NotLoadedError, resume: Callable[[], object]) -> None:
        """`resume` is called once the values are in memory, unless the node has settled."""
        parent = self._state.nodes[node_id].parent if node_id else ""
        self._by_parent.setdefault(parent, deque()).append(_Step(node_id, missing.wanted, resume))
        self.deferred.setdefault(node_id)

    def attempt[Given](
        self,
        node_id: str,
        step: Callable[[Given], object],
        given: Given,
        requeue: Callable[[str], object] | None = None,
    ) -> None:
        """Take the step now or, if it lacks values, as soon as they are there.

        With `requeue`, the node is then given to that instead, since the step may be out of date.
        """
        if self._values.read:
            self._values.read.clear()
        try:
            step(given)
        except NotLoadedError as missing:
            if not requeue:
                self.defer(node_id, missing, partial(self.attempt, node_id, step, given))
            elif self.deferred.get(node_id) != requeue:
                self.defer(node_id, missing, partial(requeue, node_id))
                self.deferred[node_id] = requeue

    def __bool__(self) -> bool:
        return bool(self._by_parent or self._under_way)

    def begin(self) -> list[Stored]:
        """The values to load next, if any. `end` must follow."""
        steps: list[_Step] = []
        wanted: dict[Stored, None] = {}
        size = 0
        while self._by_parent and size < LOAD_BYTES and len(steps) < STEP_NODES:
            waiting = self._by_parent.pop(parent := next(iter(self._by_parent)))
            steps.append(step := waiting.popleft())
            if waiting:
                self._by_parent[parent] = waiting
            for value in () if self._is_moot(step) else step.wanted:
                size += 0 if value in wanted else value.size_bytes
                wanted[value] = None
        self._under_way = steps
        return [*wanted]

    def end(self, texts: dict[str, bytes]) -> None:
        self._values.pin(texts)
        steps, self._under_way = self._under_way or [], None
        self.served = [step.node_id for step in steps]
        for node_id in self.served:
            self.deferred.pop(node_id, None)
        for step in reversed(steps):
            if not self._is_moot(step):
                step.resume()

    def clear(self) -> None:
        self._by_parent.clear()
        self.deferred.clear()
        self._under_way = None

    def _is_moot(self, step: _Step) -> bool:
        return bool(step.node_id) and self._state.nodes[step.node_id].status in SETTLED
