"""What a run's expressions and handlers can see of it."""

import hashlib
from collections.abc import Mapping

from dagwire_server.base.masking import SecretChangedError, Secrets
from dagwire_server.base.values import Json, decode, quote
from dagwire_server.core.records import Error, NodeState, Result, Stored, Value, lineage
from dagwire_server.core.sealed import unseal_result
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import NODE_STATUS_NAMES
from dagwire_server.expr import EvaluationError
from dagwire_server.graph.plan import Frame, Permissions, PlannedNode

_DECODED_OUTPUTS = 16


class LostResultError(EvaluationError):
    """A result was stored masked, and its secret is no longer there to restore it."""

    reason = "SECRET_CHANGED"


class RunScope:
    """Point it at a node, and at an edge's source, before evaluating. A retry needs a new one."""

    def __init__(self, state: RunState, values: Mapping[str, bytes], secrets: Secrets) -> None:
        self.top = Frame("", state.spec.input, Permissions(), state.spec.graph.fail_fast)
        self.is_strict = state.spec.language > 1
        self.hides_secrets = False
        """Whether a template gives "***" for each expression that reads a secret."""
        self._state = state
        self._values = values
        self.secrets = secrets
        self._frame = self.top
        self._node_id = ""
        self._source_id = ""
        self._decoded: dict[str, Json] = {}
        self._unsealed: dict[str, Result] = {}

    def at(self, node: PlannedNode, source_id: str = "") -> RunScope:
        self._frame, self._node_id, self._source_id = node.frame or self.top, node.id, source_id
        return self

    def forget_results(self) -> None:
        """A retry is about to replace some."""
        self._decoded.clear()

    def inside(self, frame: Frame) -> RunScope:
        self._frame = frame
        return self

    def params(self, node: PlannedNode) -> Json:
        """With templates filled in. Raises EvaluationError."""
        if node.supply:
            return node.supply()
        if node.template:
            return node.template.render(self.at(node))
        return {} if node.spec.params is None else node.spec.params

    def root(self, name: str) -> Json:
        match name:
            case "$":
                return self.output(self._source_id)
            case "input":
                return self._frame.input
            case "run":
                return {"id": self._state.run_id}
            case "node":
                return {"key": self.key(self._node_id)}
            case "secrets":
                return self.secrets.values
            case "previous":
                return self.output(self._frame.previous) if self._frame.previous else None
        return self._frame.names[name]

    def node_field(self, node_id: str, field: str) -> Json:
        node = self._state.nodes[self._frame.prefix + node_id]
        match field:
            case "output":
                return self.output(node.id)
            case "status":
                return NODE_STATUS_NAMES[node.status]
            case "error":
                return (error := self.error(node)) and error.as_json()
            case "metadata":
                return decode(
                    (self.result(node).metadata if node.sealed else node.metadata) or "{}"
                )
            case "failures":
                shown = self.text(node.failed_items)
                return decode((self.result(node).failures if node.sealed else shown) or b"[]")
        raise KeyError(field)

    def key(self, node_id: str) -> str:
        """A hash, so that it fits any header or column whatever the node's id."""
        nodes = self._state.nodes
        if nodes[node_id].parent:
            generations = ", ".join([str(each.generation) for each in lineage(nodes, node_id)])
        else:
            generations = str(nodes[node_id].generation)
        name = f"{self._state.run_id}/{node_id}/[{generations}]"
        return hashlib.sha256(name.encode()).hexdigest()[:32]

    def result(self, node: NodeState) -> Result:
        """Exactly as the node left it, with no secret masked. Raises LostResultError."""
        if not node.sealed:
            output, failures = self.text(node.output), self.text(node.failed_items)
            return Result(output, node.error, failures, node.metadata.encode())
        try:
            if node.sealed not in self._unsealed:
                self._unsealed[node.sealed] = unseal_result(node, self._values, self.secrets)
            return self._unsealed[node.sealed]
        except SecretChangedError as error:
            *_, top = lineage(self._state.nodes, node.id)
            advice = f"put it back, or retry or fork from {quote(top.id)}"
            raise LostResultError(f"{error}: {advice}") from None

    def error(self, node: NodeState) -> Error | None:
        return self.result(node).error if node.sealed else node.error

    def text(self, value: Value) -> bytes:
        """As it is stored, and so perhaps masked."""
        return self._values[value.value_id] if isinstance(value, Stored) else value.encode()

    def output_json(self, node: NodeState) -> str | bytes:
        """As `result` gives it, but without copying it."""
        if node.sealed:
            return self.result(node).output or "null"
        if isinstance(node.output, Stored):
            return self._values[node.output.value_id]
        return node.output or "null"

    def output(self, node_id: str) -> Json:
        # A fan of nodes that all read one large output decodes it once.
        if node_id not in self._decoded:
            if len(self._decoded) == _DECODED_OUTPUTS:
                del self._decoded[next(iter(self._decoded))]
            self._decoded[node_id] = decode(self.output_json(self._state.nodes[node_id]))
        return self._decoded[node_id]
