"""The other ways to write a graph: ExecGo's, df-workflow's, and null for an absent field."""

from collections.abc import Callable, Mapping

from dagwire_server.base.values import Json, Location, quote
from dagwire_server.graph.faults import Faults
from dagwire_server.graph.spec import NodeSpec
from dagwire_server.graph.spec_fields import object_fields

_GRAPH_ALIASES = {"tasks": "nodes"}
_NODE_ALIASES = {"node_type": "type", "config": "params"}
_IGNORED_IN_GRAPH = frozenset({"$schema"})
# ExecGo writes these into the tasks that it returns.
_IGNORED_IN_NODE = frozenset({"status", "result", "error", "created_at", "updated_at"})


def written_nodes(document: Json) -> Json:
    """The nodes, as a list or as a map by id."""
    return document.get(_written_key(document, "nodes", _GRAPH_ALIASES))


def is_execgo(document: Json) -> bool:
    return _written_key(document, "nodes", _GRAPH_ALIASES) == "tasks"


def canonical(document: dict[str, Json], faults: Faults) -> dict[str, Json]:
    """The document in the canonical form. Whatever is malformed is left for the reader."""
    graph = _canonical_keys(document, (), faults, _GRAPH_ALIASES, _IGNORED_IN_GRAPH)
    nodes = graph.get("nodes")
    if isinstance(nodes, dict):
        nodes = [_with_id(key, node, at, faults) for at, (key, node) in enumerate(nodes.items())]
    if isinstance(nodes, list):
        graph["nodes"] = [_canonical_node(node, at, faults) for at, node in enumerate(nodes)]
    if isinstance(graph.get("edges"), list):
        graph["edges"] = [_without_nulls(edge) for edge in graph["edges"]]
    return graph


def locator(document: Json) -> Callable[[Location], Location]:
    """Turns a place in the canonical form into the same place as the author wrote it."""

    def as_written(location: Location) -> Location:
        if location[:1] != ("nodes",):
            return location
        root, nodes = _written_key(document, "nodes", _GRAPH_ALIASES), written_nodes(document)
        if nodes is None:
            return location
        if len(location) == 1:
            return (root,)
        if isinstance(nodes, dict) and not ids:
            ids.extend(nodes)
        step = ids[int(location[1])] if ids else location[1]
        fields = [_written_key(nodes[step], str(name), _NODE_ALIASES) for name in location[2:3]]
        return (root, step, *fields, *location[3:])

    ids: list[str] = []
    return as_written


def _written_key(members: Json, name: str, aliases: Mapping[str, str]) -> str:
    if isinstance(members, dict) and members.get(name) is None:
        return next((key for key in aliases if aliases[key] == name and key in members), name)
    return name


def _with_id(key: str, node: Json, index: int, faults: Faults) -> Json:
    if not isinstance(node, dict):
        return node
    if node.get("id") not in (None, key):
        faults.add(
            "INVALID_FIELD",
            ("nodes", index, "id"),
            f"the node under the key {quote(key)} has another id",
            "leave out the id, or make it the same as the key",
        )
    return {**node, "id": key}


def _canonical_node(node: Json, index: int, faults: Faults) -> Json:
    if not isinstance(node, dict):
        return node
    node = _canonical_keys(node, ("nodes", index), faults, _NODE_ALIASES, _IGNORED_IN_NODE)
    for name in node.keys() & object_fields(NodeSpec):
        node[name] = _without_nulls(node[name])
    return node


def _canonical_keys(
    members: dict[str, Json],
    location: Location,
    faults: Faults,
    aliases: Mapping[str, str],
    ignored: frozenset[str],
) -> dict[str, Json]:
    renamed = {}
    for key, value in members.items():
        if value is None or key in ignored:
            continue
        name = aliases.get(key, key)
        if name != key and members.get(name) is not None:
            message = f"{quote(key)} and {quote(name)} are the same field"
            faults.add("INVALID_FIELD", (*location, key), message, f"keep only {quote(name)}")
        else:
            renamed[name] = value
    return renamed


def _without_nulls(members: Json) -> Json:
    if not isinstance(members, dict):
        return members
    return {key: value for key, value in members.items() if value is not None}
