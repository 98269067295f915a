"""A run's state, saved so that loading the run need not fold its log or plan what has completed.

It is only a cache of the log: one that another version wrote is ignored.
"""

import hashlib
from collections import defaultdict
from functools import cache
from typing import NamedTuple

import msgspec
from msgspec.inspect import type_info
from msgspec.structs import replace

from dagwire.execution.reports import Usage
from dagwire_server.base.values import encode
from dagwire_server.core.records import Error, NodeState, Stop, Value
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import COMPLETED, WaitKind
from dagwire_server.graph.plan import Plan
from dagwire_server.graph.spec import BudgetSpec, NodeSpec, RunSpec, decode_run_spec


class _State(msgspec.Struct, gc=False):
    """The attributes of a RunState that events change, but for its nodes."""

    sequence: int
    status: int
    spec_bytes: int
    text_bytes: int
    unsettled: int
    active: int
    started: int
    waiting: dict[WaitKind, set[str]]
    usage: Usage
    budget: BudgetSpec | None
    is_open: bool
    has_sealed_results: bool
    has_references: bool
    added_types: set[str]
    authors: set[str]
    stopping: bool
    failures: dict[str, None]
    stop: Stop | None
    output: Value
    masked: bool
    error: Error | None
    failed_node: str
    start_time: int
    round_time: int
    was_retried: bool
    last_time: int
    end_time: int


class _Saved(msgspec.Struct, gc=False):
    state: _State
    nodes: list[NodeState]
    whole: bytes
    unfinished: bytes
    extension_count: int


class Specs(NamedTuple):
    """A run's graph as of its checkpoint, as JSON. Empty text is none."""

    whole: bytes = b""
    """With all its extensions."""
    unfinished: bytes = b""
    """Only what the nodes that had not completed depend on."""
    extension_count: int = 0
    sequence: int = 0

    def usable_part(self, state: RunState) -> RunSpec | None:
        """What is enough to plan, unless the run has been extended or retried since."""
        if self.unfinished and len(state.extensions) == self.extension_count and state.is_in_order:
            return decode_run_spec(self.unfinished)
        return None


NO_SPECS = Specs()
_decode = msgspec.msgpack.Decoder(_Saved).decode


@cache
def _version() -> bytes:
    """Covers every type inside, since a NamedTuple's fields are stored by position."""
    return hashlib.sha256(repr(type_info(_Saved)).encode()).digest()[:8]


def save(state: RunState, plan: Plan, whole: RunSpec) -> bytes:
    """`plan` and `whole` have all of the run's nodes, and no secret is written out in them."""
    unfinished = encode(_unfinished(state, plan, whole)) if state.is_in_order else b""
    fields = _State(**{name: getattr(state, name) for name in _State.__struct_fields__})
    saved = _Saved(
        fields, [*state.nodes.values()], encode(whole), unfinished, len(state.extensions)
    )
    return _version() + msgspec.msgpack.encode(saved)


def restore(state: RunState, checkpoint: bytes) -> Specs:
    """Bring a state that has had no event to that of the checkpoint, if this can read it."""
    try:
        if not checkpoint.startswith(_version()):
            return NO_SPECS
        saved = _decode(memoryview(checkpoint)[len(_version()) :])
    except msgspec.DecodeError:
        return NO_SPECS
    for name, value in msgspec.structs.asdict(saved.state).items():
        setattr(state, name, value)
    state.waiting = defaultdict(set, state.waiting)
    state.extensions = [""] * saved.extension_count  # `whole` stands in for them.
    state.nodes = {node.id: node for node in saved.nodes}
    return Specs(saved.whole, saved.unfinished, len(state.extensions), state.sequence)


def _unfinished(state: RunState, plan: Plan, whole: RunSpec) -> RunSpec:
    """It has the successors of those nodes too, whose edges say which failures are handled."""
    wanted: set[str] = set()
    for spec in whole.graph.nodes:
        if state.nodes[spec.id].status != COMPLETED:
            wanted.update([spec.id], plan.nodes[spec.id].successors)
    sources = {source for node_id in wanted for source in plan.nodes[node_id].upstream}
    nodes = [
        spec if spec.id in wanted else NodeSpec(id=spec.id, type="noop")
        for spec in whole.graph.nodes
        if spec.id in wanted or spec.id in sources
    ]
    edges = [edge for edge in whole.graph.edges if edge.target in wanted]
    return replace(whole, graph=replace(whole.graph, nodes=nodes, edges=edges, output=None))
