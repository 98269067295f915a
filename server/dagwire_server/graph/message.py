"""A TaskGraph message as the document that it stands for, so that both take one road."""

from google.protobuf.message import Message

from dagwire.v1 import graph_pb2
from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json
from dagwire_server.graph.text import parse_json_field

# A number that is not listed stays a number, which the reader refuses.
_JOINS: dict[int, str] = {
    graph_pb2.JOIN_UNSPECIFIED: "all",
    graph_pb2.JOIN_ALL: "all",
    graph_pb2.JOIN_ANY: "any",
    graph_pb2.JOIN_ALWAYS: "always",
}
_OUTCOMES: dict[int, str] = {
    graph_pb2.OUTCOME_UNSPECIFIED: "completed",
    graph_pb2.OUTCOME_COMPLETED: "completed",
    graph_pb2.OUTCOME_FAILED: "failed",
    graph_pb2.OUTCOME_REJECTED: "rejected",
}
_ENUMS = {"join": _JOINS, "on": _OUTCOMES}


def to_document(message: Message, limits: Limits, path: str = "") -> dict[str, Json]:
    document = {}
    for descriptor, value in message.ListFields():
        name = descriptor.name
        if name.endswith("_json"):
            value = parse_json_field(value, path + name, limits)
        elif name in ("nodes", "edges"):
            value = [to_document(part, limits, f"{name}[{at}].") for at, part in enumerate(value)]
        elif name in ("retry", "cache", "budget", "concurrency", "rate"):
            value = to_document(value, limits)
        elif name == "complete_on_max":
            name, value = "on_max", "complete"
        elif name == "depends_on":
            value = list(value)
        elif name == "labels":
            value = dict(sorted(value.items()))
        elif name in _ENUMS:
            value = _ENUMS[name].get(value, value)
        document[name.removesuffix("_json").removesuffix("_ms")] = value
    return document
