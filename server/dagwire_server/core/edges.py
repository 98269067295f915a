"""The edges into a node, as the log lists them."""

from collections.abc import Iterable
from typing import Final, Literal

import msgspec

from dagwire.v1 import events_pb2
from dagwire_server.base.masking import Secrets
from dagwire_server.base.values import encode
from dagwire_server.graph.plan import PlannedNode

type EdgeState = events_pb2.EdgeState.ValueType
UNDECIDED: Final = events_pb2.EDGE_STATE_UNSPECIFIED
TAKEN: Final = events_pb2.EDGE_STATE_TAKEN
NOT_TAKEN: Final = events_pb2.EDGE_STATE_NOT_TAKEN


class _PlainEdge(msgspec.Struct, gc=False):
    source: str
    target: str


class LoggedEdge(_PlainEdge, omit_defaults=True, gc=False):
    kind: Literal["declared", "implied", "sequence"] = "declared"
    on: str = "completed"
    condition: str = ""


decode_edges = msgspec.json.Decoder(list[LoggedEdge]).decode


def encode_edges(nodes: Iterable[PlannedNode], secrets: Secrets) -> bytes:
    """Empty if there are none. `EdgeEvaluator.states` keeps the same order."""
    edges: list[_PlainEdge] = []
    for node in nodes:
        for source in node.plain_sources:
            edges.append(_PlainEdge(source, node.id))
        if node.links or node.follows or len(node.upstream) > len(node.plain_sources):
            for link in node.links or ():
                # As in the stored plan, only what cannot be a coincidence is masked.
                text = secrets.unnamed().mask(link.condition.text) if link.condition else ""
                edges.append(LoggedEdge(link.source, node.id, "declared", link.on, text))
            edges += (LoggedEdge(source, node.id, "implied") for source in implied_sources(node))
            edges += (LoggedEdge(source, node.id, "sequence") for source in node.follows)
    return encode(edges) if edges else b""


def implied_sources(node: PlannedNode) -> list[str]:
    """The nodes that it waits for only because an expression names them."""
    if len(node.upstream) == len(node.plain_sources):
        return []
    declared = {*node.plain_sources, *(link.source for link in node.links or ())}
    return [source for source in dict.fromkeys(node.upstream) if source not in declared]
