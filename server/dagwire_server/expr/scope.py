"""What an expression can read, and what one does read."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, Protocol

from dagwire_server.base.values import Json

NODE_FIELDS = ("output", "status", "error", "metadata", "failures")
_NONE: frozenset[str] = frozenset()


class Scope(Protocol):
    """The values behind the roots. They are shared: nobody may change them, or a result."""

    is_strict: bool
    """False in a run of the language's first version. There a path that does not fit its data
    selects nothing, and a skipped node to the right of `??` is always needed."""

    hides_secrets: bool
    """Whether a template gives "***" for each expression that reads a secret."""

    def root(self, name: str) -> Json:
        """The value of any root but `nodes`."""

    def node_field(self, node_id: str, field: str) -> Json:
        """One of the `NODE_FIELDS` of a node."""


class StandIn(NamedTuple):
    """What stands to the left of `??`, and may make the output on its right unnecessary."""

    nodes: frozenset[str]
    inputs: tuple[Callable[[Scope], bool], ...]
    """For each alternative that reads only the input: whether it has a value."""

    def is_there(self, scope: Scope) -> bool:
        if not scope.is_strict:
            return False
        statuses = (scope.node_field(node_id, "status") for node_id in self.nodes)
        return "completed" in statuses or any(has_value(scope) for has_value in self.inputs)


type StandIns = Mapping[str, tuple[StandIn, ...]]
"""By the id of a node that is needed only to the right of `??`: one for each such place."""

NO_STAND_INS: StandIns = MappingProxyType({})


@dataclass(frozen=True, slots=True)
class Reads:
    nodes: frozenset[str] = frozenset()
    """Every node that is named."""
    needs: frozenset[str] = frozenset()
    """The nodes whose output is read with no `??` or `exists()` to expect its absence."""
    secrets: frozenset[str] = frozenset()
    stand_ins: StandIns = field(default_factory=lambda: NO_STAND_INS, compare=False)
    optional: frozenset[str] = field(default=frozenset(), compare=False)
    """The nodes whose output is read where its absence is expected."""

    def lacks(self, skipped: frozenset[str], scope: Scope) -> bool:
        """Whether it needs one of these nodes, with nothing to read in its place."""
        return any(
            name not in self.stand_ins
            or not all(each.is_there(scope) for each in self.stand_ins[name])
            for name in self.needs & skipped
        )

    def merge_stand_ins(
        self, stand_ins: dict[str, tuple[StandIn, ...]], needs: Collection[str]
    ) -> None:
        """Add its own to those of other expressions, which have these `needs`."""
        for name in self.needs:
            if name in self.stand_ins and (name in stand_ins or name not in needs):
                stand_ins[name] = tuple({*stand_ins.get(name, ()), *self.stand_ins[name]})
            else:
                stand_ins.pop(name, None)

    @staticmethod
    def union(parts: Sequence[Reads]) -> Reads:
        if len(parts) == 1:
            return parts[0]
        needs: set[str] = set()
        stand_ins: dict[str, tuple[StandIn, ...]] = {}
        for part in parts:
            part.merge_stand_ins(stand_ins, needs)
            needs |= part.needs
        return Reads(
            frozenset(name for part in parts for name in part.nodes),
            frozenset(needs),
            frozenset(name for part in parts for name in part.secrets),
            stand_ins or NO_STAND_INS,
            frozenset(name for part in parts for name in part.optional) or _NONE,
        )
