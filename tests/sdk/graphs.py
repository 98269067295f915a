"""Graphs that the tests of the SDK and the command share."""

from pathlib import Path

from tests.graphs import graph, node

PLUGIN = str(Path(__file__).with_name("plugin.py"))
HOUR_MS = 3_600_000
OPEN = {"open": True}


def one(node_type, **fields):
    return graph(node("a", node_type, **fields))


def value(output, **fields):
    return graph(node("a", "value") | {"params": output}, output="${{ nodes.a.output }}", **fields)


def asleep(node_id="nap", **fields):
    return node(node_id, "sleep", {"duration_ms": HOUR_MS}, **fields)


def human(node_id="ask", timeout=None, depends_on=None, **params):
    params = {"prompt": f"{node_id}?", **params}
    return node(node_id, "human", params, timeout=timeout, depends_on=depends_on)
