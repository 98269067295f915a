"""What a node's options make of it, and which of them do not go together."""

from collections.abc import Iterable

from msgspec import structs

from dagwire_server.graph.plan import PlannedNode
from dagwire_server.graph.spec import NodeSpec

OUTPUT_ROOTS = frozenset({"nodes", "input", "run"})
NODE_ROOTS = OUTPUT_ROOTS | {"node"}


def child_roots(spec: NodeSpec) -> frozenset[str]:
    roots = NODE_ROOTS
    if spec.for_each is not None:
        roots |= {"item", "index"}
    if spec.until is not None:
        roots |= {"iteration", "previous"}
    return roots


def wrap(node: PlannedNode, *, child_allows_failure: bool) -> None:
    """Hand a node's work down to children. It keeps its place in the graph."""
    spec = structs.replace(node.spec, allow_failure=child_allows_failure, finally_=False)
    node.child = structs.replace(
        node,
        spec=spec,
        plain_sources=[],
        upstream=[],
        successors=[],
        links=None,
        needs=None,
        stand_ins=None,
        handled=frozenset(),
        condition=None,
    )
    node.spec = structs.replace(node.spec, retry=0, timeout=0, concurrency=None, rate=None)
    node.keys = None


def misplaced_options(node: PlannedNode, *, is_stored: bool) -> Iterable[tuple[str, str, str]]:
    """A stored graph may keep a `cache` that its type rules out, since the core ignores it."""
    spec, kind = node.spec, node.type
    if kind and kind.asks and spec.allow_failure:
        hint = "remove it, and add an edge `on: rejected` for the other branch"
        yield "allow_failure", "allow_failure would let a refusal through", hint
    if node.grows == "graph" and spec.retry:
        yield (
            "retry",
            "a sub-graph cannot be retried whole",
            "give retry to its nodes, or use until",
        )
    if kind and spec.cache and not kind.needs_slot:
        yield "cache", f"a {kind.name} node cannot be cached", "cache the nodes that do the work"
    elif kind and spec.cache and kind.not_cached and not is_stored:
        yield "cache", f"a {kind.name} node cannot be cached: {kind.not_cached}", "remove cache"
    if spec.rate and not spec.rate.per_second:
        yield "rate.per_second", "rate needs per_second", "write {per_second: 5}"
    if spec.max_parallel and spec.for_each is None:
        yield "max_parallel", "max_parallel needs for_each", "add for_each, or remove it"
    if (spec.max_iterations or spec.on_max != "fail") and spec.until is None:
        yield "until", "max_iterations and on_max need until", "add until, or remove them"
