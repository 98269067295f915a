"""Parents and their children: the one mechanism by which a run grows."""

from collections import deque
from collections.abc import Iterator

from dagwire.v1 import events_pb2
from dagwire_server.base.values import InvalidValueError, encode
from dagwire_server.core.children.expander import JOIN, Expander, ParentType, Rules, Steps
from dagwire_server.core.records import Error, Result, Wait
from dagwire_server.core.transitions import WaitKind
from dagwire_server.core.values import NotLoadedError
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.graph.plan import PlannedNode
from dagwire_server.graph.spec import milliseconds

_FAULTS_IN_MESSAGE, _FAULTS_IN_OUTPUT = 10, 1000
_EXPANSIONS = {
    "each": events_pb2.EXPANSION_ITEMS,
    "loop": events_pb2.EXPANSION_ITERATIONS,
    "graph": events_pb2.EXPANSION_GRAPH,
    "agent": events_pb2.EXPANSION_AGENT,
}


class ChildGroup:
    """A parent's generator, and which of its children are under way."""

    def __init__(self, expander: Expander, parent: PlannedNode) -> None:
        self.rules = Rules()
        self.expansion = _EXPANSIONS[parent.grows]
        self.makes_copies = parent.child is not None
        self.size = 0
        self.unreleased = 0
        self.held: deque[str] = deque()
        self._timeout_ms = milliseconds(parent.spec.timeout)
        self._joining = False
        self._previous: tuple[str, ...] = ()
        self._latest: list[PlannedNode] = []
        self._steps: Steps
        if isinstance(parent.type, ParentType) and parent.grows == parent.type.grows:
            self._steps = parent.type.expand(expander, parent)
        else:
            self._steps = getattr(expander, parent.grows)(parent, self.rules)

    @property
    def time_limit_ms(self) -> float:
        """The shorter of the parent's timeout and its graph's deadline; 0 if it has neither."""
        return min(filter(None, (self._timeout_ms, self.rules.deadline_ms)), default=0)

    @property
    def max_parallel(self) -> int:
        """As events give it. No run has that many nodes."""
        return min(self.rules.max_parallel, 2**32 - 1)

    @property
    def is_joining(self) -> bool:
        return self._joining and self.unreleased > 0

    def wait_from(self, start_time: int) -> Wait:
        limit_ms = self.time_limit_ms
        return Wait(WaitKind.CHILDREN, "", start_time + int(limit_ms * 1000) if limit_ms else 0)

    def step(self, *, replaying: bool = False) -> list[PlannedNode] | Result | None:
        """New children, the parent's result, or None while it waits for those that it has.

        It can be called again after a NotLoadedError.
        """
        try:
            while replaying or not self.is_joining:
                if isinstance(children := next(self._steps), NotLoadedError):
                    raise children
                if children:
                    self._link(children)
                self._joining = children is JOIN
                if children:
                    return children
        except StopIteration as end:
            result: Result = end.value
            return result
        except (EvaluationError, InvalidValueError) as error:
            return Result(error=Error(error.reason, str(error)))
        except InvalidGraphError as error:
            return _invalid(error)
        return None

    def _link(self, children: list[PlannedNode]) -> None:
        """The first of those that come after a join follow the last of those before it."""
        if self._joining:
            self._previous = tuple(child.id for child in self._latest if not child.successors)
            self._latest = []
        if self.expansion != events_pb2.EXPANSION_ITEMS:  # Nothing follows a fan-out's one join.
            self._latest += children
        for child in children if self._previous else ():
            if not child.upstream:
                child.follows = self._previous

    def adopt(self, children: list[PlannedNode]) -> None:
        self.size += len(children)
        self.unreleased += len(children)
        self.held.extend(child.id for child in children if not child.upstream)

    def take_due(self, *, everyone: bool) -> Iterator[str]:
        """The children whose turn has come, of those that wait for no sibling."""
        most = 0 if everyone else self.rules.max_parallel
        while self.held and not 0 < most <= self.unreleased - len(self.held):
            yield self.held.popleft()


def _invalid(error: InvalidGraphError) -> Result:
    """The faults are also the node's output, so that a model can be asked to repair them."""
    faults = error.faults
    lines = [
        f"{f.field}: {f.message} ({f.hint})".removeprefix(": ") for f in faults[:_FAULTS_IN_MESSAGE]
    ]
    output = {
        "faults": [fault._asdict() for fault in faults[:_FAULTS_IN_OUTPUT]],
        "fault_count": len(faults),
    }
    return Result(encode(output), Error("INVALID_GRAPH", "; ".join(lines)))
