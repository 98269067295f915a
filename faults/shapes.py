"""The kinds of run in the mixed load, each with the output that it must give."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tests.graphs import graph, node

KEY_LIMIT = 2


class Shape(NamedTuple):
    graph: dict
    output: Any
    may_be_interrupted: bool = False
    extensions: Sequence[dict] = ()
    """The nodes to add to it, one call for each, the last of which closes it."""


def effect(node_id, node_type, value=0, *, retry=None, params=None, **fields):
    """It is idempotent unless it is given a `retry`, which may be 0."""
    if retry is None:
        fields["idempotent"] = True
    else:
        fields["retry"] = {"count": retry, "delay": "20ms"}
    allowed = 0 if retry is None else retry + 1
    return node(
        node_id, node_type, {"value": value, "allowed": allowed, **(params or {})}, **fields
    )


def _output_of(node_id):
    return f"${{{{ nodes.{node_id}.output }}}}"


def _links(place, length, **options):
    values = [0, *(_output_of(f"n{at}") for at in range(length - 1))]
    return [effect(f"n{at}", place(), value, **options) for at, value in enumerate(values)]


def chain(place):
    return Shape(graph(*_links(place, 5)), {"n4": 5})


def at_most_once(place):
    return Shape(graph(*_links(place, 4, retry=0)), {"n3": 4}, may_be_interrupted=True)


def retries(place):
    links = _links(place, 2, retry=3, params={"failures": 2})
    return Shape(graph(*links), {"n1": 2}, may_be_interrupted=True)


def fan(place):
    items = effect("fan", place(), "${{ item }}", for_each=[*range(8)], max_parallel=4)
    return Shape(graph(items), {"fan": [*range(1, 9)]})


def loop(place):
    return Shape(
        graph(effect("loop", place(), "${{ previous ?? 0 }}", until="$ == 4")), {"loop": 4}
    )


def approval(place):
    ask = node("ask", "human", {"prompt": "Go on?"}, depends_on="before")
    after = effect("after", place(), "${{ nodes.ask.output.data }}")
    return Shape(graph(effect("before", place()), ask, after), {"after": 1})


def open_run(place):
    return Shape(graph(open=True, idle_timeout=0), {"n2": 3}, extensions=_links(place, 3))


def keyed(place):
    options = {"params": {"has_key": True}, "concurrency": {"key": "scarce", "limit": KEY_LIMIT}}
    return Shape(
        graph(*(effect(name, place(), **options) for name in "abc")), dict.fromkeys("abc", 1)
    )


def timed(place):
    nap = node("nap", "sleep", {"duration_ms": 50})
    paced = effect("paced", place(), depends_on="nap", rate={"key": "pace", "per_second": 50})
    return Shape(graph(nap, paced), {"paced": 1})


_MIX = chain, at_most_once, retries, fan, loop, approval, open_run, keyed, timed


def any_shape(random):
    return random.choice(_MIX)(lambda: random.choice(["local", "remote"]))
