"""The nodes that could start, partitioned by what they still need."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from dagwire_server.base.limits import KEY_CHARS
from dagwire_server.base.values import encode, quote
from dagwire_server.core.records import lineage
from dagwire_server.core.scope import RunScope
from dagwire_server.core.services import service_of
from dagwire_server.expr import EvaluationError
from dagwire_server.expr.errors import kind_of
from dagwire_server.graph.plan import PlannedNode

SERVER = ""
"""The pool of the server's own slots. A pool of workers has the name of their type."""


class Partition(NamedTuple):
    pool: str | None = SERVER
    """None for a node that takes no slot."""
    priority: int = 0
    concurrency_key: str = ""
    limit: int = 0
    rate_key: str = ""
    per_second: float = 0
    service: str = ""
    """Set for a node that takes one of the server's network slots: what it calls."""

    @property
    def is_limited(self) -> bool:
        return bool(self.limit or self.per_second)


_PLAIN = Partition()
_SUSPECTS = "dagwire.nodes_that_lost_workers"


def partition_of(
    planned: PlannedNode,
    takes_slot: bool,
    nodes: Mapping[str, PlannedNode],
    scope: RunScope,
    runs_alone: bool,
) -> Partition:
    """Of all nodes that get `runs_alone`, one runs at a time. Raises EvaluationError."""
    spec, kind, above = planned.spec, planned.type, planned
    while not (priority := above.spec.priority) and above.parent:
        above = nodes[above.parent]
    is_remote = kind and kind.remote
    on_network = takes_slot and not is_remote and kind and kind.waits_on_network
    if not (is_remote or on_network or priority or planned.keys or runs_alone):
        return _PLAIN
    pool = (spec.type if is_remote else SERVER) if takes_slot else None
    service = service_of(planned, nodes, scope) if on_network else ""
    partition = Partition(pool, priority, service=service)
    if spec.concurrency:
        key = _key(planned, "concurrency", scope)
        for parent in lineage(nodes, planned.parent):
            if parent.spec.concurrency and _key(parent, "concurrency", scope) == key:
                raise EvaluationError(
                    f"it could wait for ever for the concurrency key {quote(key)}, which "
                    f"{quote(parent.id)} holds until it has ended: give one of them another key"
                )
        partition = partition._replace(concurrency_key=key, limit=spec.concurrency.limit)
    elif runs_alone:
        partition = partition._replace(concurrency_key=_SUSPECTS, limit=1)
    if spec.rate:
        partition = partition._replace(
            rate_key=_key(planned, "rate", scope), per_second=spec.rate.per_second
        )
    return partition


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
        self.partitions: dict[Partition, OrderedDict[str, bool]] = {}
        """Each has nodes, oldest first, with whether starting one evaluates anything."""
        self._partition_of: dict[str, Partition] = {}
        self._grown: dict[Partition, None] = {}
        self._explained: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self.partitions)

    def __contains__(self, node_id: str) -> bool:
        return node_id in self._partition_of

    def add(self, planned: PlannedNode, partition: Partition) -> None:
        if planned.id not in self._partition_of:
            self._partition_of[planned.id], self._grown[partition] = partition, None
            if (nodes := self.partitions.get(partition)) is None:
                nodes = self.partitions[partition] = OrderedDict()
            nodes[planned.id] = planned.evaluates

    def remove(self, node_id: str) -> bool:
        partition = self._partition_of.pop(node_id, None)
        if partition is None:
            return False
        if self._explained:
            self._explained.pop(node_id, None)
        del (nodes := self.partitions[partition])[node_id]
        if not nodes:
            del self.partitions[partition]
        return True

    def clear(self) -> None:
        for table in (self.partitions, self._partition_of, self._grown, self._explained):
            table.clear()

    def take_grown(self) -> dict[Partition, None]:
        """The partitions that have gained nodes since the last call."""
        grown, self._grown = self._grown, {}
        return grown

    def first(self, partition: Partition, count: int) -> list[str]:
        return [*islice(self.partitions.get(partition, ()), count)]

    def first_slice(self, partition: Partition, count: int) -> list[str]:
        """It ends after a node with an expression, which may be slow."""
        found = []
        for node_id, evaluates in islice(self.partitions[partition].items(), count):
            found.append(node_id)
            if evaluates:
                break
        return found

    def unexplained(self, partition: Partition, message: str) -> Iterator[str]:
        """The nodes that have not been given this message, and now count as having had it."""
        newest_first = []
        for node_id in reversed(self.partitions.get(partition, {})):
            if self._explained.get(node_id) == message:
                break
            self._explained[node_id] = message
            newest_first.append(node_id)
        return reversed(newest_first)
