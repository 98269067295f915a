"""The ids of a run's spans. They follow from the log, so every owner of the run finds the same."""

import hashlib

from dagwire_server.core.records import NodeState, lineage
from dagwire_server.core.state import RunState


def span_id(run_id: str, node_id: str, attempt: int, start_time: int) -> str:
    """The time sets apart a run's rounds, and children that a retry makes again."""
    name = f"{run_id} {attempt} {start_time} {node_id}"
    return hashlib.blake2b(name.encode(), digest_size=8).hexdigest()


def span_above(state: RunState, node_id: str) -> str:
    """That of the nearest parent that has started, or else the run's."""
    node = state.nodes.get(node_id)
    for parent in lineage(state.nodes, node.parent if node else ""):
        if parent.attempt_time:
            return _span_of(state, parent)
    return span_id(state.run_id, "", 0, state.round_time)


def traceparent(state: RunState, node: NodeState) -> str:
    """The W3C context of the attempt that is under way."""
    if not (trace := state.spec.trace):
        return ""
    return f"00-{trace.trace_id}-{_span_of(state, node)}-{trace.sampled:02x}"


def _span_of(state: RunState, node: NodeState) -> str:
    return span_id(state.run_id, node.id, node.attempts, node.attempt_time)
