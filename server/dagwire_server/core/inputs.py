"""The results that a user's handler is given, of the nodes that it follows."""

from collections.abc import Callable
from functools import partial

from dagwire.execution.reports import OVER_LIMIT, Inputs
from dagwire_server.base.limits import Limits, over_limit
from dagwire_server.core.records import Stored
from dagwire_server.core.scope import RunScope
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import SKIPPED
from dagwire_server.expr.errors import OverLimitError
from dagwire_server.graph.plan import PlannedNode

type Gather = Callable[[], Inputs]


class InputReader:
    def __init__(self, state: RunState, scope: RunScope, limits: Limits) -> None:
        self._state = state
        self._nodes = state.nodes
        self._scope = scope
        self._most_bytes = limits.memory_bytes // 2

    def of(self, planned: PlannedNode) -> tuple[Gather, int]:
        """With the size of those that had to be loaded. Raises EvaluationError."""
        if not (self._state.has_references or self._state.has_sealed_results):
            return partial(self._gather, planned), 0
        # A handler could not wait for a value, or be told that a masked one is lost.
        outputs = (self._nodes[source].output for source in _sources(planned))
        stored = {each for each in outputs if isinstance(each, Stored)}
        size = sum(each.size_bytes for each in stored if not self._scope.is_large(each))
        if size > self._most_bytes:
            what, name = "the size of its inputs", "half of memory_bytes"
            raise OverLimitError(over_limit(what, size, self._most_bytes, name))
        self._scope.require(_sources(planned))
        return self._gather(planned).copy, size

    def keep(self) -> None:
        """Before a retry replaces nodes whose results an earlier launch has yet to gather."""
        self._nodes = self._nodes.copy()

    def _gather(self, planned: PlannedNode) -> Inputs:
        inputs: Inputs = {}
        for source in _sources(planned):
            if (node := self._nodes[source]).status == SKIPPED:
                continue
            output: str | bytes | Stored
            output, metadata = node.output, node.metadata
            if node.sealed:
                result = self._scope.result(node)
                output, metadata = result.output, result.metadata.decode()
            if isinstance(output, Stored):
                output = OVER_LIMIT if self._scope.is_large(output) else self._scope.text(output)
            name = source.rpartition("/")[2] if planned.parent else source
            inputs[name] = output or "null", metadata
        return inputs


def _sources(planned: PlannedNode) -> list[str]:
    return planned.upstream if planned.inputs is None else planned.inputs
