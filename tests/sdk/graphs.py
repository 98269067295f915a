"""Graphs that the tests of the SDK and the command share."""

from itertools import pairwise
from pathlib import Path

PLUGIN = str(Path(__file__).with_name("plugin.py"))
HOUR_MS = 3_600_000


def value(output, **graph):
    node = {"id": "a", "type": "value", "params": output}
    return {"nodes": [node], "output": "${{ nodes.a.output }}", **graph}


def one(type, **fields):
    return {"nodes": [{"id": "a", "type": type, **fields}]}


def asleep(id="nap", **fields):
    return {"id": id, "type": "sleep", "params": {"duration_ms": HOUR_MS}, **fields}


def chain(length, prefix="n"):
    nodes = [{"id": f"{prefix}{n}", "type": "noop"} for n in range(length)]
    for before, node in pairwise(nodes):
        node["depends_on"] = before["id"]
    return {"nodes": nodes}
