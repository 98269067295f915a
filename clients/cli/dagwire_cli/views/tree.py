"""A run's nodes with children under their parents, and a big run's children cut short."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from dagwire import Node

SETTLED = ("completed", "failed", "skipped", "cancelled")
_CHILDREN_IN_FULL = 100
_CHILDREN_PER_PARENT = 10
_URGENCY = {"failed": 0, "running": 1, "waiting": 2}


class Branch(NamedTuple):
    indent: str
    node: Node
    progress: str
    """How many of its children have settled, as "3/8"; empty if it has none."""


def branches(nodes: Iterable[Node]) -> Iterator[Branch | str]:
    """Depth first. A string is a line that stands for the children that are left out."""
    children_by_parent: dict[str | None, list[Node]] = defaultdict(list)
    for node in nodes:
        children_by_parent[node.parent_id].append(node)
    roots = children_by_parent.pop(None, [])
    in_full = sum(map(len, children_by_parent.values())) <= _CHILDREN_IN_FULL

    def walk(siblings: Sequence[Node], indent: str) -> Iterator[Branch | str]:
        for node in siblings:
            children = children_by_parent.get(node.id, [])
            settled = sum(child.status in SETTLED for child in children)
            yield Branch(indent, node, f"{settled:,}/{len(children):,}" if children else "")
            shown, hidden = (children, []) if in_full else _most_relevant(children)
            yield from walk(shown, f"{indent}  ")
            if hidden:
                yield f"{indent}  and {len(hidden):,} more: {status_counts(hidden)}"

    return walk(roots, "")


def status_counts(nodes: Iterable[Node]) -> str:
    counts = Counter(node.status for node in nodes)
    return ", ".join(f"{count:,} {status}" for status, count in counts.items())


def _most_relevant(children: list[Node]) -> tuple[list[Node], list[Node]]:
    """Those to show and the rest, both in order. Failures and work under way go first."""
    ranked = sorted(children, key=lambda child: _URGENCY.get(child.status, len(_URGENCY)))
    chosen = {child.id for child in ranked[:_CHILDREN_PER_PARENT]}
    return (
        [child for child in children if child.id in chosen],
        [child for child in children if child.id not in chosen],
    )
