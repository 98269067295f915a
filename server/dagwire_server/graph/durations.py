"""Small bare durations. Most tools read `timeout: 30` as seconds, and Dagwire as milliseconds."""

from collections.abc import Iterator

from dagwire_server.base.values import Location
from dagwire_server.graph.faults import Faults
from dagwire_server.graph.spec import GraphSpec, RetrySpec

_AMBIGUOUS_BELOW = 1000
_DELAYS = ("delay", "max_delay")
_DELAY_AMBIGUOUS_BELOW = 100
"""The default delay is 100, and a printed graph that has it must be accepted again."""


def refuse_bare_durations(graph: GraphSpec, faults: Faults) -> None:
    for _, location, number in _bare_durations(graph):
        message = f"{location[-1]}: {number} could be {number} seconds or {number} milliseconds"
        faults.add("INVALID_FIELD", location, message, f'write "{number}s" or "{number}ms"')


def add_units(graph: GraphSpec) -> None:
    """For a source whose numbers are surely milliseconds, so that its graph can be resubmitted."""
    for owner, location, number in _bare_durations(graph):
        setattr(owner, str(location[-1]), f"{number}ms")


def _bare_durations(graph: GraphSpec) -> Iterator[tuple[object, Location, str]]:
    places: list[tuple[object, Location]] = [(graph, ("deadline",)), (graph, ("idle_timeout",))]
    for index, node in enumerate(graph.nodes):
        if node.timeout:
            places.append((node, ("nodes", index, "timeout")))
        if isinstance(node.retry, RetrySpec):
            places += [(node.retry, ("nodes", index, "retry", name)) for name in _DELAYS]
        if node.cache:
            places.append((node.cache, ("nodes", index, "cache", "ttl")))
    for owner, location in places:
        value = getattr(owner, str(location[-1]))
        bound = _DELAY_AMBIGUOUS_BELOW if location[-1] in _DELAYS else _AMBIGUOUS_BELOW
        if isinstance(value, (int, float)) and 0 < value < bound:
            yield owner, location, f"{max(value, 1e-9):.9f}".rstrip("0").rstrip(".")
