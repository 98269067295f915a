"""A graph indexed for running: who waits for whom, with every expression parsed."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Literal

import msgspec

from dagwire_server.base.values import Json
from dagwire_server.expr import Expression, Scope, StandIns, Template
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.graph.spec import NodeSpec, RunSpec

type Growth = Literal["", "each", "loop", "graph", "agent"]


class Edge(msgspec.Struct, gc=False):
    """An edge that has a condition, or follows something other than success."""

    source: str
    on: str
    condition: Expression | None


class Permissions(msgspec.Struct, frozen=True, gc=False):
    """What a sub-graph may use, beyond the pure types. None is whatever the server allows."""

    types: frozenset[str] | None = None
    secrets: frozenset[str] | None = None

    def narrowed(self, params: Json, *, computed: bool) -> Permissions:
        """By a `graph` node's params. A computed graph gets only what they name."""

        def narrow(own: frozenset[str] | None, field: str) -> frozenset[str] | None:
            if field not in params and not computed:
                return own
            named = frozenset(params.get(field, ()))
            return named if own is None else named & own

        return Permissions(narrow(self.types, "allow_types"), narrow(self.secrets, "secrets"))


class Frame(msgspec.Struct, gc=False):
    """What the expressions of a child node see."""

    prefix: str
    """Turns the ids that they name into ids of the run."""
    input: Json
    permissions: Permissions
    fail_fast: bool
    depth: int = 0
    computed: bool = False
    """It lies inside a graph that a model may have written."""
    names: dict[str, Json] = {}
    """`item`, `index` and `iteration`."""
    previous: str = ""
    """The id of the iteration before this one."""


class PlannedNode(msgspec.Struct, gc=False):
    id: str
    spec: NodeSpec
    type: TypeInfo | None
    """None only in a stored run whose plugin this server has not loaded."""
    plain_sources: list[str]
    upstream: list[str]
    """Every node that it waits for, once for each reason. `successors` mirrors it."""
    successors: list[str]
    links: list[Edge] | None = None
    needs: set[str] | None = None
    """The nodes whose output it reads and cannot do without."""
    stand_ins: StandIns | None = None
    """What `??` may read in place of some of those, by the ids that its expressions use."""
    optional: frozenset[str] = frozenset()
    """The nodes whose output it reads if there is one, by the ids that its expressions use."""
    handled: frozenset[str] = frozenset()
    """The outcomes other than success that its outgoing edges follow."""
    condition: Expression | None = None
    template: Template | None = None
    """None if the params hold no template, and so are used as they are."""
    keys: Template | None = None
    """Gives `{concurrency: {key}, rate: {key}}`, with those that it has."""
    evaluates: bool = False
    """Whether it, or an edge into it, has any expression."""
    validated: bool = False
    """Whether this server, under its present policy, has accepted the params as they stand."""

    grows: Growth = ""
    """How it makes children, if its work is theirs."""
    child: PlannedNode | None = None
    """For `for_each` and `until`: what each child is a copy of."""
    items: Callable[[Scope], Json] | None = None
    until: Expression | None = None
    body: Plan | None = None
    """An inline sub-graph."""

    parent: str = ""
    frame: Frame | None = None
    inputs: list[str] | None = None
    """The nodes whose results its handler is given, if not those that it waits for."""
    follows: tuple[str, ...] = ()
    """The siblings that had to settle before its parent made it."""
    supply: Callable[[], Json] | None = None
    """Gives params that no document spells out."""

    @property
    def evaluates_early(self) -> bool:
        """Whether making it ready may evaluate an expression, as starting it may."""
        is_routed = self.condition or self.links or self.stand_ins
        return bool(
            is_routed or self.keys or self.spec.cache or (self.type and self.type.waits_on_network)
        )

    def reads_output_of(self, source: str) -> bool:
        prefix = self.frame.prefix if self.frame else ""
        return source in (self.needs or ()) or source.removeprefix(prefix) in self.optional

    def read_instead_of(self, source: str, scope: Scope) -> list[str] | None:
        """The nodes that `??` tries before a skipped one. None if it cannot do without it."""
        prefix = self.frame.prefix if self.frame else ""
        stand_ins = (self.stand_ins or {}).get(source.removeprefix(prefix))
        if not (stand_ins and all(each.is_there(scope) for each in stand_ins)):
            return None
        return [prefix + name for each in stand_ins for name in each.nodes]


class Plan(msgspec.Struct):
    spec: RunSpec
    nodes: dict[str, PlannedNode]
    output: Template | None
    templates: set[str]
    """The saved templates that it names, at any depth."""
    secrets: set[str]
    """The secrets that it reads or grants, at any depth but that of its saved templates."""


def layers(nodes: Mapping[str, PlannedNode]) -> Iterator[list[str]]:
    """Nodes by the longest path that leads to them. Those on or after a cycle never appear."""
    waiting = {
        node_id: sum(source in nodes for source in node.upstream) for node_id, node in nodes.items()
    }
    layer = [node_id for node_id, count in waiting.items() if not count]
    while layer:
        yield layer
        following = []
        for node_id in layer:
            for successor in nodes[node_id].successors:
                waiting[successor] -= 1
                if not waiting[successor]:
                    following.append(successor)
        layer = following


def with_descendants(nodes: Mapping[str, PlannedNode], starts: Iterable[str]) -> set[str]:
    return _reach(starts, lambda node_id: nodes[node_id].successors)


def with_ancestors(nodes: Mapping[str, PlannedNode], starts: Iterable[str]) -> set[str]:
    return _reach(starts, lambda node_id: nodes[node_id].upstream)


def _reach(starts: Iterable[str], neighbours: Callable[[str], list[str]]) -> set[str]:
    found, pending = set(), [*starts]
    while pending:
        if (node_id := pending.pop()) not in found:
            found.add(node_id)
            pending += neighbours(node_id)
    return found
