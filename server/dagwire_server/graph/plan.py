"""A graph indexed for running: who waits for whom, with every expression parsed."""

from collections.abc import Iterator, Mapping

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
    needs: frozenset[str] = frozenset()
    """The nodes whose output it reads and cannot do without."""
    handled: frozenset[str] = frozenset()
    """The outcomes other than success that its outgoing edges follow."""
    condition: Expression | None = None
    template: Template | None = None
    """None if the params hold no template, and so are used as they are."""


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
