"""What a run's expressions and handlers can see of it."""

import hashlib
from collections.abc import Iterable
from functools import partial

from dagwire_server.base.limits import INLINE_VALUE_BYTES
from dagwire_server.base.masking import SecretChangedError, Secrets
from dagwire_server.base.values import Json, decode, quote
from dagwire_server.core.composites import LargeComposite, Member, manifest_of
from dagwire_server.core.records import Error, NodeState, Result, Stored, Value, is_inline, lineage
from dagwire_server.core.sealed import sealed_value, unseal_result
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import NODE_STATUS_NAMES, PENDING, WAITING
from dagwire_server.core.values import DECODED_FACTOR, Values
from dagwire_server.expr import EvaluationError
from dagwire_server.expr.large import Progress
from dagwire_server.graph.plan import Frame, Permissions, PlannedNode

_DECODED_OUTPUTS = 16
_KEPT_QUERIES = 16
_UNRESTRICTED, _NO_RESULT = Permissions(), Result()


class LostResultError(EvaluationError):
    """A result was stored masked, and its secret is no longer there to restore it."""

    reason = "SECRET_CHANGED"


class RunScope:
    """Point it at a node, and at an edge's source, before evaluating. A retry needs a new one.

    Whatever reads a result may raise NotLoadedError.
    """

    def __init__(self, state: RunState, values: Values, secrets: Secrets, value_bytes: int) -> None:
        self.top = Frame("", state.spec.input, _UNRESTRICTED, state.spec.graph.fail_fast)
        self.is_strict = state.spec.language > 1
        self.hides_secrets = False
        """Whether a template gives "***" for each expression that reads a secret."""
        self._state = state
        self.values = values
        self._value_bytes = value_bytes
        self.secrets = secrets
        self._frame = self.top
        self._node_id = ""
        self._source_id = ""
        self._decoded: dict[str, Json] = {}
        self._unsealed: tuple[str, Result] = "", _NO_RESULT
        self._large: dict[Stored, LargeComposite] = {}
        self._queries: dict[tuple[Stored, str, object], tuple[str, Progress]] = {}
        """By value, by what `$` is and by query, oldest first. Each has its latest reader."""

    @property
    def is_self_contained(self) -> bool:
        """Whether the state has every result as it is: none is a reference, and none is masked."""
        return not (self._state.has_references or self._state.has_sealed_results)

    @property
    def query_bytes(self) -> int:
        """What the kept results of queries on large values take in memory."""
        if not self._queries:
            return 0
        return DECODED_FACTOR * sum(progress.size for _, progress in self._queries.values())

    def at(self, node: PlannedNode, source_id: str = "") -> RunScope:
        self._frame, self._node_id, self._source_id = node.frame or self.top, node.id, source_id
        return self

    def forget_results(self) -> None:
        """A retry is about to replace some."""
        self._decoded.clear()

    def forget_queries(self) -> None:
        """What it keeps of large values refers back to it, and so would outlive its run."""
        self._large.clear()
        self._queries.clear()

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
        value = self._frame.names[name]
        return value.of[value.index] if isinstance(value, Member) else value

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
                text = self.result(node).failures if node.sealed else self.text(node.failed_items)
                return decode(text or b"[]")
        raise KeyError(field)

    def key(self, node_id: str) -> str:
        """A hash, so that it fits any header or column whatever the node's id."""
        nodes = self._state.nodes
        generations = f"{(node := nodes[node_id]).generation}"
        while node.parent:
            generations += f", {(node := nodes[node.parent]).generation}"
        name = f"{self._state.run_id}/{node_id}/[{generations}]"
        return hashlib.sha256(name.encode()).hexdigest()[:32]

    def result(self, node: NodeState) -> Result:
        """Exactly as the node left it, with no secret masked. Raises LostResultError."""
        if not node.sealed:
            output, failures = self.reference(node), self.text(node.failed_items)
            return Result(output, node.error, failures, node.metadata.encode())
        try:
            if self._unsealed[0] != node.sealed:
                self._unsealed = node.sealed, unseal_result(node, self.values, self.secrets)
            return self._unsealed[1]
        except SecretChangedError as error:
            *_, top = lineage(self._state.nodes, node.id)
            advice = f"put it back, or retry or fork from {quote(top.id)}"
            raise LostResultError(f"{error}: {advice}") from None

    def error(self, node: NodeState) -> Error | None:
        return self.result(node).error if node.sealed else node.error

    def text(self, value: Value | bytes) -> bytes:
        """As it is stored, and so perhaps masked. Raises EvaluationError for one over the limit."""
        if not isinstance(value, Stored):
            return value.encode() if isinstance(value, str) else value
        if self.is_large(value):
            raise self._read(value).error()
        return self.values[value]

    def reference(self, node: NodeState) -> bytes | Stored:
        """Its output, unmasked. A large one is not read."""
        if node.sealed:
            return self.result(node).output
        if isinstance(node.output, Stored) and not is_inline(node.output):
            return node.output
        return self.text(node.output)

    def require(self, node_ids: Iterable[str]) -> None:
        """After this, reading the results of these nodes raises no NotLoadedError."""
        wanted: list[Stored] = []
        for node in filter(None, map(self._state.nodes.get, node_ids)):
            if node.sealed:
                wanted.append(sealed_value(node))
            if isinstance(output := node.output, Stored):
                wanted.append((self.is_large(output) and manifest_of(output)) or output)
        self.values.require(wanted)

    def is_large(self, value: Stored) -> bool:
        return value.size_bytes > self._value_bytes and manifest_of(value) is not None

    def output(self, node_id: str) -> Json:
        if node_id in self._decoded:
            return self._decoded[node_id]
        node = self._state.nodes[node_id]
        if isinstance(output := self.result(node).output if node.sealed else node.output, Stored):
            return self._read(output)
        value = decode(output or "null")
        # A fan of nodes that all read one output decodes it once.
        if len(self._decoded) == _DECODED_OUTPUTS or len(output) > INLINE_VALUE_BYTES:
            self._decoded.clear()
        self._decoded[node_id] = value
        return value

    def _read(self, value: Stored) -> Json:
        if not self.is_large(value):
            return self.values.decoded(value)
        if value not in self._large:
            if len(self._large) == _DECODED_OUTPUTS:
                self._large.clear()
            given = self._value_bytes, self.values, self._read, partial(self._resume, value)
            self._large[value] = LargeComposite(value, *given)
        return self._large[value]

    def _resume(self, value: Stored, query: object, fresh: Progress) -> Progress:
        key = value, self._source_id, query
        _, progress = self._queries.pop(key, ("", fresh))
        if progress is fresh:
            self._trim_queries()
        self._queries[key] = self._node_id, progress
        return progress

    def _trim_queries(self) -> None:
        """A node that may be waiting for a load keeps its queries, or they might never end."""
        count = size = 0
        for key, (reader, progress) in reversed([*self._queries.items()]):
            node = self._state.nodes.get(reader)
            if reader != self._node_id and not (node and node.status in (PENDING, WAITING)):
                count, size = count + 1, size + progress.size
                if count > _KEPT_QUERIES or size > self._value_bytes:
                    del self._queries[key]
