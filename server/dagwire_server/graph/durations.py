"""Small bare durations. Most tools read `timeout: 30` as seconds, and Dagwire as milliseconds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import compress, count
from operator import attrgetter, itemgetter
from typing import Any

from msgspec import Struct, ValidationError, convert, to_builtins

from dagwire_server.base.values import Location
from dagwire_server.graph.faults import Faults
from dagwire_server.graph.spec import GraphSpec, NodeSpec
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


def _places(owners: Sequence[Any], spec: type[Struct]) -> Iterator[tuple[int, object, Location]]:
    """The durations that are set in objects of one type: the object's index, the owner, the keys.

    It takes one field at a time, so that objects without that field are skipped in C.
    """
    for key, read, inner_keys in _duration_holders(spec):
        for index in compress(count(), map(read, owners)):
            if not inner_keys:
                yield index, owners[index], (key,)
            elif isinstance(inner := read(owners[index]), Struct):
                yield from ((index, inner, (key, name)) for name in inner_keys)


@cache
def _duration_holders(spec: type[Struct]) -> list[tuple[str, attrgetter[Any], list[str]]]:
    """The fields that are durations, and those whose objects have some, with the keys of those."""
    holders: dict[str, list[str]] = {key: [] for key in duration_fields(spec)}
    for key, inner in object_fields(spec).items():
        if key not in holders and duration_fields(inner):
            holders[key] = duration_fields(inner)
    return [(key, attrgetter(key), inner_keys) for key, inner_keys in holders.items()]


def _bare_durations(graph: GraphSpec) -> Iterator[tuple[object, Location, str]]:
    places = [(owner, keys) for _, owner, keys in _places([graph], GraphSpec)]
    of_nodes = sorted(_places(graph.nodes, NodeSpec), key=itemgetter(0))
    places += [(owner, ("nodes", index, *keys)) for index, owner, keys in of_nodes]
    for owner, location in places:
        value = getattr(owner, str(location[-1]))
        bound = _DELAY_AMBIGUOUS_BELOW if location[-1] in _DELAYS else _AMBIGUOUS_BELOW
        if isinstance(value, (int, float)) and 0 < value < bound:
            yield owner, location, f"{max(value, 1e-9):.9f}".rstrip("0").rstrip(".")
