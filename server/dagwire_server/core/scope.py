"""What a run's expressions and handlers can see of it."""

import hashlib
from collections.abc import Mapping

from dagwire_server.core.state import NodeState, RunState, Stored
from dagwire_server.core.transitions import NODE_STATUS_NAMES
from dagwire_server.masking import Secrets
from dagwire_server.values import Json, decode

_DECODED_OUTPUTS = 16


def node_key(run_id: str, node_id: str, generation: int) -> str:
    """A hash, so that it fits any header or column whatever the node's id."""
    return hashlib.sha256(f"{run_id}/{node_id}/{generation}".encode()).hexdigest()[:32]


class RunScope:
    """Point it at a node, and at an edge's source, before evaluating. A retry needs a new one."""

    def __init__(self, state: RunState, values: Mapping[str, bytes], secrets: Secrets) -> None:
        self.input = state.spec.input
        self._state = state
        self._values = values
        self._secrets = secrets
        self._node_id = ""
        self._source_id = ""
        self._decoded: dict[str, Json] = {}

    def at(self, node_id: str, source_id: str = "") -> "RunScope":
        self._node_id, self._source_id = node_id, source_id
        return self

    def root(self, name: str) -> Json:
        match name:
            case "$":
                return self._output(self._source_id)
            case "input":
                return self.input
            case "run":
                return {"id": self._state.run_id}
            case "node":
                generation = self._state.nodes[self._node_id].generation
                return {"key": node_key(self._state.run_id, self._node_id, generation)}
            case "secrets":
                return self._secrets.values
        raise KeyError(name)

    def node_field(self, node_id: str, field: str) -> Json:
        node = self._state.nodes[node_id]
        match field:
            case "output":
                return self._output(node_id)
            case "status":
                return NODE_STATUS_NAMES[node.status]
            case "error":
                return node.error._asdict() if node.error else None
            case "metadata":
                return decode(node.metadata or "{}")
        raise KeyError(field)

    def output_json(self, node: NodeState) -> str | bytes:
        if isinstance(node.output, Stored):
            return self._values[node.output.value_id]
        return node.output or "null"

    def _output(self, node_id: str) -> Json:
        # A fan of nodes that all read one large output decodes it once.
        if node_id not in self._decoded:
            if len(self._decoded) == _DECODED_OUTPUTS:
                del self._decoded[next(iter(self._decoded))]
            self._decoded[node_id] = decode(self.output_json(self._state.nodes[node_id]))
        return self._decoded[node_id]
