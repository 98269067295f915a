"""The shape of a graph: its ids, who waits for whom, and that no node waits for itself."""

from collections.abc import Collection

from dagwire_server.base.values import Location, quote
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.graph.faults import Faults
from dagwire_server.graph.plan import PlannedNode, layers
from dagwire_server.graph.spec import EdgeSpec, GraphSpec


class Wiring:
    def __init__(
        self, graph: GraphSpec, catalogue: Catalogue, faults: Faults, earlier: Collection[str]
    ) -> None:
        """`earlier` are the nodes that a run has already. They are waited for, but not changed."""
        self._earlier = earlier
        self._faults = faults
        self._may_have_cycle = False
        self.listed: list[PlannedNode] = []
        """As in the document, with any that have no usable id."""
        self.nodes: dict[str, PlannedNode] = {}
        if not (graph.nodes or graph.open):
            faults.add("EMPTY_GRAPH", ("nodes",), "task graph is empty", "add at least one node")

        forward: list[tuple[int, int]] = []
        listed, nodes = self.listed, self.nodes
        for index, spec in enumerate(graph.nodes):
            node_id, given = spec.id, spec.depends_on
            sources = [given] if isinstance(given, str) else [*given]
            upstream: list[str] = []
            node = PlannedNode(node_id, spec, catalogue.get(spec.type), sources, upstream, [])
            listed.append(node)
            # Dependencies on nodes further up, the usual kind, need no further checks.
            for source in sources:
                if source in nodes and source != node_id:
                    nodes[source].successors.append(node_id)
                    upstream.append(source)
            if len(upstream) < len(sources):
                forward += (
                    (index, position)
                    for position, source in enumerate(sources)
                    if source not in nodes or source == node_id
                )
            if node_id and spec.type and node_id not in nodes and node_id not in earlier:
                nodes[node_id] = node
            else:
                self._report_identity(node, index)
                if node_id:
                    nodes.setdefault(node_id, node)

        for index, position in forward:
            node = listed[index]
            location: Location = ("nodes", index, "depends_on")
            if not isinstance(node.spec.depends_on, str):
                location += (position,)
            self.make_wait(node, node.plain_sources[position], location)

    def add_edge(self, edge: EdgeSpec, index: int) -> PlannedNode | None:
        """Make the target wait for the source. Gives the target, if the edge is sound."""
        ends = {"source": edge.source, "target": edge.target}
        for end in (end for end, node_id in ends.items() if not node_id):
            hint = f"set {end} to a node's id"
            self._faults.add(
                "REQUIRED_FIELD", ("edges", index, end), f"edge {end} is required", hint
            )
        if not (edge.source and edge.target):
            return None
        target = self.nodes.get(edge.target)
        if target is None and edge.target in self._earlier:
            message = f"task {quote(edge.target)} is already in the run"
            self._faults.add(
                "NOT_ALLOWED", ("edges", index, "target"), message, "lead to a new node"
            )
            return None
        if target is None:
            message = f"edge from {quote(edge.source)} leads to unknown task {quote(edge.target)}"
            self.report_unknown(edge.target, ("edges", index, "target"), message)
            return None
        return target if self.make_wait(target, edge.source, ("edges", index, "source")) else None

    def make_wait(self, node: PlannedNode, source: str, location: Location) -> bool:
        node_id = node.spec.id
        if source == node_id:
            message = f"task {quote(node_id)} cannot depend on itself"
            self._faults.add("SELF_DEPENDENCY", location, message, "remove this dependency")
            return False
        if source not in self.nodes and source in self._earlier and "/" not in source:
            node.upstream.append(source)
            return True
        if source not in self.nodes:
            message = f"task {quote(node_id)} depends on unknown task {quote(source)}"
            self.report_unknown(source, location, message)
            return False
        self.nodes[source].successors.append(node_id)
        node.upstream.append(source)
        self._may_have_cycle = True
        return True

    def report_unknown(self, node_id: str, location: Location, message: str) -> None:
        hint = self._faults.suggest(
            node_id,
            [*self.nodes, *self._earlier] if self._earlier else self.nodes,
            "use the id of a node in this graph",
        )
        self._faults.add("UNKNOWN_DEPENDENCY", location, message, hint)

    def check_acyclic(self) -> None:
        if not self._may_have_cycle:
            return
        if len(self.nodes) < len(self.listed):
            self._forget_nodes_without_identity()
        reachable = {node_id for layer in layers(self.nodes) for node_id in layer}
        if len(reachable) == len(self.nodes):
            return
        # Each node that is left waits for another that is left, so walking back must loop.
        walked: dict[str, int] = {}
        node_id = next(node_id for node_id in self.nodes if node_id not in reachable)
        while node_id not in walked:
            walked[node_id] = len(walked)
            node_id = next(
                up
                for up in self.nodes[node_id].upstream
                if up in self.nodes and up not in reachable
            )
        cycle = [node_id, *reversed([*walked][walked[node_id] :])]
        index = next(at for at, node in enumerate(self.listed) if node.spec.id == node_id)
        message = "cycle detected in task graph"
        self._faults.add("CYCLE", ("nodes", index), message, " -> ".join(cycle))

    def _forget_nodes_without_identity(self) -> None:
        for node in self.nodes.values():
            node.successors.clear()
        for node_id, node in self.nodes.items():
            for source in filter(self.nodes.__contains__, node.upstream):
                self.nodes[source].successors.append(node_id)

    def _report_identity(self, node: PlannedNode, index: int) -> None:
        spec, add = node.spec, self._faults.add
        if not spec.id:
            add("REQUIRED_FIELD", ("nodes", index, "id"), "task id is required", "give it an id")
        if not spec.type:
            message = f"task {quote(spec.id)}: type is required"
            add("REQUIRED_FIELD", ("nodes", index, "type"), message, "give it a node type")
        if spec.id in self.nodes or spec.id in self._earlier:
            message = f"duplicate task id: {quote(spec.id)}"
            add("DUPLICATE_ID", ("nodes", index, "id"), message, "give each node its own id")
