"""A valid graph's shape, as an outline or as a Mermaid flowchart."""

import re
from collections.abc import Iterator, Sequence

from dagwire import ConditionalEdge, LayerNode
from dagwire_cli.terminal import plain
from dagwire_cli.views.text import counted, table

Layers = Sequence[Sequence[LayerNode]]

_PREDECESSORS_SHOWN = 6
# Everything but words. Mermaid reads Markdown and HTML even between quotes, and takes any line
# with "direction LR" in it for that statement.
_MERMAID_SYNTAX = re.compile(r"[^\w .-]|(?<![^\W_])[_.-]|[_.-](?![^\W_])|(?<=direction) ")


def outline(layers: Layers) -> Iterator[str]:
    yield f"valid: {counted(sum(map(len, layers)), 'node')} in {counted(len(layers), 'layer')}"
    rows = [
        (str(depth), node.id, node.type, _after(node))
        for depth, layer in enumerate(layers)
        for node in layer
    ]
    yield from table([("LAYER", "NODE", "TYPE", "AFTER"), *rows])


def mermaid(layers: Layers) -> Iterator[str]:
    nodes = [node for layer in layers for node in layer]
    names = {node.id: f"n{number}" for number, node in enumerate(nodes)}
    # A list of neighbours that was cut short is made up from the other ends of its edges.
    sources = {node.id: dict.fromkeys(node.predecessors) for node in nodes}
    for node in nodes:
        for successor in node.successors:
            sources[successor][node.id] = None

    yield "flowchart TD"
    for node in nodes:
        yield f'  {names[node.id]}["{_escape(node.label or node.id)}<br>{_escape(node.type)}"]'
    for node in nodes:
        for edge in node.conditional_edges:
            sources[node.id].pop(edge.source, None)
            yield f'  {names[edge.source]} -.->|"{_escape(_guard(edge))}"| {names[node.id]}'
        for source in sources[node.id]:
            yield f"  {names[source]} --> {names[node.id]}"


def _after(node: LayerNode) -> str:
    guards: dict[str, list[str]] = {}
    for edge in node.conditional_edges:
        guards.setdefault(edge.source, []).append(f"({_guard(edge)})")
    shown = [" ".join([id, *guards.get(id, ())]) for id in node.predecessors[:_PREDECESSORS_SHOWN]]
    if hidden := node.predecessor_count - len(shown):
        shown.append(f"and {hidden:,} more")
    return ", ".join(shown)


def _guard(edge: ConditionalEdge) -> str:
    parts = [] if edge.on == "completed" else [f"on {edge.on}"]
    return " ".join([*parts, f"if {edge.condition}"] if edge.condition else parts)


def _escape(text: str) -> str:
    return _MERMAID_SYNTAX.sub(lambda match: f"#{ord(match[0])};", plain(text))
