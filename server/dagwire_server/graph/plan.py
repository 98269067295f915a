"""A graph indexed for running: who waits for whom, with every expression parsed."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import msgspec

from dagwire_server.expr import Expression, Template
from dagwire_server.graph.catalogue import TypeInfo
from dagwire_server.graph.spec import EdgeSpec, NodeSpec, RunSpec


class Link(msgspec.Struct, gc=False):
    """An edge that has a condition, or follows something other than success."""

    edge: EdgeSpec
    condition: Expression | None


class PlannedNode(msgspec.Struct, gc=False):
    spec: NodeSpec
    type: TypeInfo | None
    """None only in a stored run whose plugin this server has not loaded."""
    plain_sources: list[str]
    upstream: list[str]
    """Every node that it waits for, once for each reason. `successors` mirrors it."""
    successors: list[str]
    links: list[Link] | None = None
    needs: set[str] | None = None
    """The nodes whose output it reads and cannot do without."""
    handled: frozenset[str] = frozenset()
    """The outcomes other than success that its outgoing edges follow."""
    condition: Expression | None = None
    template: Template | None = None
    """None if the params hold no template, and so are used as they are."""
    evaluates: bool = False
    """Whether it, or an edge into it, has any expression."""


class Plan(msgspec.Struct):
    spec: RunSpec
    nodes: dict[str, PlannedNode]
    output: Template | None
    judged: bool = False
    """Whether this server, under its present policy, has accepted the params as they stand."""


def layers(nodes: Mapping[str, PlannedNode]) -> Iterator[list[str]]:
    """Nodes by the longest path that leads to them. Those on or after a cycle never appear."""
    waiting = {node_id: len(node.upstream) for node_id, node in nodes.items()}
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
