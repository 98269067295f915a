"""The nodes that could start, in lanes by what they still need."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from dagwire_server.base.limits import KEY_CHARS
from dagwire_server.base.values import encode, quote
from dagwire_server.core.records import lineage
from dagwire_server.core.scope import RunScope
from dagwire_server.expr import EvaluationError
from dagwire_server.expr.errors import kind_of
from dagwire_server.graph.plan import PlannedNode

SERVER = ""
"""The pool of the server's own slots. A pool of workers has the name of their type."""


class Lane(NamedTuple):
    pool: str | None = SERVER
    """None for a node that takes no slot."""
    priority: int = 0
    concurrency_key: str = ""
    limit: int = 0
    rate_key: str = ""
    per_second: float = 0

    @property
    def is_gated(self) -> bool:
        return bool(self.limit or self.per_second)


_PLAIN = Lane()
_SUSPECTS = "dagwire.nodes_that_lost_workers"


def lane_of(
    planned: PlannedNode,
    takes_slot: bool,
    nodes: Mapping[str, PlannedNode],
    scope: RunScope,
    *,
    runs_alone: bool,
) -> Lane:
    """Of all nodes that get `runs_alone`, one runs at a time. Raises EvaluationError."""
    spec, is_remote, priority = planned.spec, planned.type and planned.type.remote, 0
    above = [nodes[each] for each in lineage(planned.parent)] if planned.parent else ()
    for each in (planned, *above):
        priority = priority or each.spec.priority
    if not (is_remote or priority or planned.keys or runs_alone):
        return _PLAIN
    lane = Lane((spec.type if is_remote else SERVER) if takes_slot else None, priority)
    if spec.concurrency:
        key = _key(planned, "concurrency", scope)
        for parent in above:
            if parent.spec.concurrency and _key(parent, "concurrency", scope) == key:
                raise EvaluationError(
                    f"it could wait for ever for the concurrency key {quote(key)}, which "
                    f"{quote(parent.id)} holds until it has ended: give one of them another key"
                )
        lane = lane._replace(concurrency_key=key, limit=spec.concurrency.limit)
    elif runs_alone:
        lane = lane._replace(concurrency_key=_SUSPECTS, limit=1)
    if spec.rate:
        lane = lane._replace(rate_key=_key(planned, "rate", scope), per_second=spec.rate.per_second)
    return lane


def _key(planned: PlannedNode, field: str, scope: RunScope) -> str:
    assert planned.keys
    value = planned.keys.render(scope.at(planned))[field]["key"]
    key = value if isinstance(value, str) else encode(value).decode()
    if value is None or isinstance(value, (list, dict)):
        raise EvaluationError(f"the {field} key must be text or a number, not {kind_of(value)}")
    if len(key) > KEY_CHARS:
        message = f"the {field} key has {len(key):,} characters, over the limit of {KEY_CHARS:,}"
        raise EvaluationError(message)
    return key


class Ready:
    def __init__(self) -> None:
        self.lanes: dict[Lane, OrderedDict[str, bool]] = {}
        """Each has nodes, oldest first, with whether starting one evaluates anything."""
        self._lane_of: dict[str, Lane] = {}
        self._grown: dict[Lane, None] = {}
        self._explained: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self.lanes)

    def add(self, planned: PlannedNode, lane: Lane) -> None:
        if planned.id not in self._lane_of:
            self._lane_of[planned.id], self._grown[lane] = lane, None
            if lane not in self.lanes:
                self.lanes[lane] = OrderedDict()
            self.lanes[lane][planned.id] = planned.evaluates

    def remove(self, node_id: str) -> bool:
        lane = self._lane_of.pop(node_id, None)
        if lane is None:
            return False
        self._explained.pop(node_id, None)
        del (nodes := self.lanes[lane])[node_id]
        if not nodes:
            del self.lanes[lane]
        return True

    def clear(self) -> None:
        for table in (self.lanes, self._lane_of, self._grown, self._explained):
            table.clear()

    def take_grown(self) -> dict[Lane, None]:
        """The lanes that have gained nodes since the last call."""
        grown, self._grown = self._grown, {}
        return grown

    def first(self, lane: Lane, count: int) -> list[str]:
        return [*islice(self.lanes.get(lane, ()), count)]

    def first_slice(self, lane: Lane, count: int) -> list[str]:
        """It ends after a node with an expression, which may be slow."""
        found = []
        for node_id, evaluates in islice(self.lanes[lane].items(), count):
            found.append(node_id)
            if evaluates:
                break
        return found

    def unexplained(self, lane: Lane, message: str) -> Iterator[str]:
        """The nodes that have not been given this message, and now count as having had it."""
        newest_first = []
        for node_id in reversed(self.lanes.get(lane, {})):
            if self._explained.get(node_id) == message:
                break
            self._explained[node_id] = message
            newest_first.append(node_id)
        return reversed(newest_first)
