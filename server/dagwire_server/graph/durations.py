"""Small bare durations. Most tools read `timeout: 30` as seconds, and Dagwire as milliseconds."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from msgspec import Struct, ValidationError, convert, to_builtins

from dagwire_server.base.values import Location
from dagwire_server.graph.faults import Faults
from dagwire_server.graph.spec import GraphSpec, NodeSpec, defaults_test
from dagwire_server.graph.spec_fields import duration_fields, object_fields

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


def with_units(graph: GraphSpec) -> GraphSpec:
    """A copy of a stored graph, and of its inline sub-graphs, that can be submitted anew."""
    copy = convert(to_builtins(graph), GraphSpec)
    add_units(copy)
    for node in copy.nodes:
        if node.type == "graph" and isinstance(node.params, dict):
            with suppress(ValidationError):  # A template or a computed graph is not written here.
                body = convert(node.params.get("graph"), GraphSpec)
                node.params["graph"] = to_builtins(with_units(body))
    return copy


@cache
def _holders(spec: type[Struct]) -> dict[str, list[str]]:
    """The fields that are durations, and those whose objects have some, with the keys of those."""
    holders: dict[str, list[str]] = {key: [] for key in duration_fields(spec)}
    for key, inner in object_fields(spec).items():
        if key not in holders and duration_fields(inner):
            holders[key] = duration_fields(inner)
    return holders


@cache
def _sets_none(spec: type[Struct]) -> Callable[[Any], bool]:
    return defaults_test(spec, _holders(spec))


def _bare_durations(graph: GraphSpec) -> list[tuple[object, Location, str]]:
    found = [] if _sets_none(GraphSpec)(graph) else [*_bare_in(graph, ())]
    sets_none = _sets_none(NodeSpec)
    for index, node in enumerate(graph.nodes):
        if not sets_none(node):
            found += _bare_in(node, ("nodes", index))
    return found


def _bare_in(spec: Struct, location: Location) -> Iterator[tuple[object, Location, str]]:
    for key, inner_keys in _holders(type(spec)).items():
        owner, place = (getattr(spec, key), (*location, key)) if inner_keys else (spec, location)
        for name in inner_keys or [key]:
            value = getattr(owner, name, None)
            bound = _DELAY_AMBIGUOUS_BELOW if name in _DELAYS else _AMBIGUOUS_BELOW
            if isinstance(value, (int, float)) and 0 < value < bound:
                yield owner, (*place, name), f"{max(value, 1e-9):.9f}".rstrip("0").rstrip(".")
