"""Parts of a sound graph that would not do what they appear to. Only new graphs are refused."""

import re
from collections.abc import Collection, Iterator, Mapping

from dagwire_server.base.values import Json, Location, quote
from dagwire_server.expr import Lookalikes
from dagwire_server.graph.catalogue import Catalogue
from dagwire_server.graph.faults import Faults
from dagwire_server.graph.options import NODE_ROOTS, child_roots
from dagwire_server.graph.plan import PlannedNode
from dagwire_server.graph.spec import GraphSpec, RunSpec
from dagwire_server.graph.tools import type_of

# The argument after one of these is a program, as in `sh -c` and `node -e`.
_CODE_FLAG = re.compile(r"-[a-z]{0,3}[ce]|--eval")
_BRANCH_LENGTH = 64


def input_keys(spec: RunSpec, *, complete: bool) -> Collection[str] | None:
    """None if the input is yet to come, and may have any key."""
    if not (spec.input or spec.graph.input or spec.graph.input_schema):
        return () if complete else None
    declared = (spec.graph.input_schema or {}).get("properties")
    keys = {*spec.input, *(spec.graph.input or ()), *(declared if type(declared) is dict else ())}
    return keys if keys or complete else None


def is_code(node_type: str, params: Json, location: Location, catalogue: Catalogue) -> bool:
    """Whether the text at this place in a node's params is in a language of its own."""
    kind = catalogue.get(node_type)
    if not (kind and location):
        return False
    match location:
        case ("tools", int(at), "params", *rest) if kind.grows == "agent":
            tool = params["tools"][at]
            return is_code(type_of(tool), tool["params"], tuple(rest), catalogue)
        case ("args", int(at)) if at and kind.code_params:
            return bool(_CODE_FLAG.fullmatch(str(params["args"][at - 1])))
    return location[0] in kind.code_params or (kind.grows == "graph" and location[0] == "graph")


def check_fixed_texts(graph: GraphSpec, lookalikes: Lookalikes, faults: Faults) -> None:
    for location, text, roots in _fixed_texts(graph):
        hint = "write the text out: templates belong in params, for_each, keys and output"
        if location[0] == "input":
            hint = "move the template to the params that read it, or submit the text as input"
        for error in lookalikes.in_fixed_text(text, roots, hint):
            faults.add(error.reason, location, error.message, error.hint)


def _fixed_texts(graph: GraphSpec) -> Iterator[tuple[Location, str, frozenset[str]]]:
    if graph.name:
        yield ("name",), graph.name, NODE_ROOTS
    for key, text in graph.labels.items():
        yield ("labels", key), f"{key}\n{text}", NODE_ROOTS
    for key, default in (graph.input or {}).items():
        # A default is data, which may well be another tool's template or a whole graph.
        if isinstance(default, str) and "${{" in default and "\n" not in default:
            yield ("input", key), default, NODE_ROOTS | {"secrets"}
    for index, node in enumerate(graph.nodes):
        if node.label:
            yield ("nodes", index, "label"), node.label, child_roots(node)


def check_merge(
    node: PlannedNode, nodes: Mapping[str, PlannedNode], location: Location, faults: Faults
) -> None:
    """Refuses `a ?? b` over two branches in a node whose edges demand that both were taken."""
    if node.spec.join != "all" or node.spec.finally_:
        return
    required = set(node.plain_sources)
    for last, stand_ins in (node.stand_ins or {}).items():
        if last not in required or not (branch := _branch_of(last, nodes)):
            continue
        for other in sorted(required & {name for each in stand_ins for name in each.nodes}):
            if _branch_of(other, nodes) not in (None, branch):
                message = (
                    f"task {quote(node.id)}: it reads {quote(other)} or else {quote(last)}, "
                    "but its edges would skip it unless both ran"
                )
                faults.add("NOT_ALLOWED", location, message, "set `join: any`")
                return


def _branch_of(node_id: str, nodes: Mapping[str, PlannedNode]) -> object:
    """The nearest conditions that decide whether a node runs."""
    for _ in range(_BRANCH_LENGTH):
        if not (node := nodes.get(node_id)):
            break
        if node.condition or node.links:
            edges = [(e.source, e.on, e.condition and e.condition.text) for e in node.links or ()]
            return node.condition and node.condition.text, edges
        if len(set(node.upstream)) != 1:
            break
        node_id = node.upstream[0]
    return None
