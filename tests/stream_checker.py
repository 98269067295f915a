"""What must hold of every run's events. It shares no code with the engine."""

import json
from collections import defaultdict
from functools import partial

from dagwire.v1 import events_pb2 as pb
from tests.stored import query, stored_runs

_ENDINGS = {"workflow_completed", "workflow_failed", "workflow_cancelled"}
_SETTLING = {"node_completed", "node_failed", "node_skipped", "node_cancelled"}
_ACTIVE = {"node_started", "node_progress", "node_output"}
_PARENTING = {"graph_extended", "workflow_stopping"}
_ASKING = {"human_approval_request", "human_approval_response"}
_MAY_FOLLOW = {
    "node_started": {None, "node_retrying"},
    "node_progress": _ACTIVE,
    "node_output": _ACTIVE,
    "graph_extended": {"node_started", "graph_extended"},
    "workflow_stopping": {"node_started", "graph_extended"},
    "human_approval_request": {"node_started"},
    "human_approval_response": {"node_started", "human_approval_request"},
    "node_retrying": {"human_approval_request", *_ACTIVE},
    "node_completed": {None, "human_approval_response", *_ACTIVE, *_PARENTING},
    "node_failed": {None, "node_retrying", *_ASKING, *_ACTIVE, *_PARENTING},
    "node_reset": _SETTLING,
    "node_skipped": {None},
    "node_cancelled": {None, "node_retrying", *_ASKING, *_ACTIVE, *_PARENTING},
}


_LEAVES = {
    "node_completed": "NODE_STATUS_COMPLETED",
    "node_failed": "NODE_STATUS_FAILED",
    "node_skipped": "NODE_STATUS_SKIPPED",
    "node_cancelled": "NODE_STATUS_CANCELLED",
    "node_reset": "NODE_STATUS_PENDING",
    "node_retrying": "NODE_STATUS_WAITING",
    "human_approval_request": "NODE_STATUS_WAITING",
    "workflow_completed": "RUN_STATUS_COMPLETED",
    "workflow_failed": "RUN_STATUS_FAILED",
    "workflow_cancelled": "RUN_STATUS_CANCELLED",
}


def _check_status(kind, event):
    assert event.WhichOneof("status") == ("node_status" if event.node_id else "run_status"), event
    if kind in _LEAVES:
        assert (event.node_status or event.run_status) == getattr(pb, _LEAVES[kind]), event
    assert bool(event.wait.kind) == (event.node_status == pb.NODE_STATUS_WAITING), event


def _check_edge_states(kind, event, edges, ended_as):
    """Of a pending node's event. `ended_as` gives a source's last event."""
    if kind == "node_started":
        assert len(event.edge_states) == len(edges), f"its edges are not all decided: {event}"
    for edge, state in zip(edges, event.edge_states, strict=bool(event.edge_states)):
        source = ended_as(edge["source"])
        assert not state or source in _SETTLING, f"{edge} was decided early: {event}"
        if "kind" in edge:
            if kind == "node_started" and source == "node_completed":
                assert state == pb.EDGE_STATE_TAKEN, f"{edge} brought an output: {event}"
            continue
        if state == pb.EDGE_STATE_TAKEN:
            allowed = {"node_failed"} if "on" in edge else _SETTLING - {"node_skipped"}
            assert source in allowed, f"{edge} was taken after {source}: {event}"


def check_stream(graph, events, read_value=None):
    """`graph` is in the canonical spelling. The run need not have ended."""
    nodes = {node["id"]: node for node in graph.get("nodes", [])}
    declared = {(edge["source"], edge["target"]) for edge in graph.get("edges", [])}
    for node_id, node in nodes.items():
        sources = node.get("depends_on", [])
        declared.update(
            (up, node_id) for up in ([sources] if isinstance(sources, str) else sources)
        )
    edges_into = defaultdict(list)

    last, attempts, retries_used, idempotent = {}, defaultdict(int), defaultdict(int), {}
    children = defaultdict(list)
    ended = standing_still = False
    for index, event in enumerate(events):
        kind, node_id = event.WhichOneof("kind"), event.node_id
        assert event.sequence == index + 1, f"a gap before {event}"
        assert event.run_id == events[0].run_id
        assert (kind == "workflow_started") == (index == 0), f"misplaced: {event}"
        assert (kind == "workflow_retried") == ended, f"misplaced: {event}"
        if kind in ("workflow_paused", "workflow_resumed", "workflow_retried"):
            standing_still = kind == "workflow_paused"
        assert not (standing_still and kind == "node_started"), f"started while paused: {event}"
        if ended := kind in _ENDINGS:
            unsettled = [name for name in nodes if last.get(name) not in _SETTLING]
            assert not unsettled, f"the run ended before {unsettled[:5]}"
        _check_status(kind, event)
        if kind in ("workflow_started", "graph_extended"):
            listed = getattr(event, kind)
            value_id = listed.stored_edges.value_id
            edges = json.loads(read_value(value_id) if value_id else listed.edges_json or "[]")
            for edge in edges:
                edges_into[edge["target"]].append(edge)
            if not index:
                assert declared == {(e["source"], e["target"]) for e in edges if "kind" not in e}
        for new in event.graph_extended.nodes:
            assert new.id not in nodes and new.id.rpartition("/")[0] == node_id, (
                f"misplaced: {event}"
            )
            # A child's retries are bounded only if its parent hands its own down.
            retry = (
                nodes[node_id].get("retry", 0)
                if new.id.rpartition("/")[2].isdecimal() and node_id
                else 10**6
            )
            nodes[new.id] = {"retry": retry}
            children[node_id].append(new.id)
        if not node_id or kind == "node_usage":
            continue
        if kind == "node_queued":
            may_follow = _MAY_FOLLOW["node_started"] | _MAY_FOLLOW["graph_extended"]
            assert last.get(node_id) in may_follow, f"misplaced: {event}"
            continue

        assert last.get(node_id) in _MAY_FOLLOW[kind], f"{event} after {last.get(node_id)}"
        if kind in ("node_started", "node_skipped") and node_id not in last:
            sources = (edge["source"] for edge in edges_into[node_id])
            early = [name for name in sources if last.get(name) not in _SETTLING]
            assert not early, f"{event} before {early[:5]} settled"
        if node_id not in last:
            _check_edge_states(kind, event, edges_into[node_id], last.get)
        if kind in _SETTLING and node_id in last:
            assert all(last.get(child) in _SETTLING for child in children[node_id]), (
                f"early: {event}"
            )
        if kind == "node_started":
            parent = node_id.rpartition("/")[0]
            assert not parent or last[parent] in {"node_started", *_PARENTING}, f"orphan: {event}"
            attempts[node_id] += 1
            idempotent[node_id] = event.node_started.idempotent
        elif kind == "node_retrying":
            reason = event.node_retrying.error.reason
            excused = reason == "NOT_STARTED" or (idempotent[node_id] and reason == "INTERRUPTED")
            assert excused or event.node_retrying.counted, f"not counted: {event}"
            excused = not event.node_retrying.counted
            retries_used[node_id] += not excused
            retry = nodes[node_id].get("retry", 0)
            allowed = retry.get("count", 0) if isinstance(retry, dict) else retry
            assert retries_used[node_id] <= allowed, f"too many attempts: {event}"
        assert event.attempt == attempts[node_id], f"wrong attempt: {event}"
        assert event.node_completed.supplied == (kind == "node_completed" and node_id not in last)
        last[node_id] = kind
        if kind == "node_reset":
            del last[node_id]
            retries_used[node_id] = 0
        if event.node_reset.drops_children:
            for name in [name for name in nodes if name.startswith(f"{node_id}/")]:
                for table in (nodes, last, attempts, retries_used, children, edges_into):
                    table.pop(name, None)
            children[node_id] = []


def check_store(store):
    for run_id, (graph, events) in stored_runs(store).items():
        check_stream(graph, events, partial(_read_value, store, run_id))


def _read_value(store, run_id, value_id):
    sql = "SELECT body FROM large_values WHERE run_id = ? AND value_id = ?"
    in_chunks = (
        "SELECT body FROM blob_chunks JOIN blob_references USING (blob_id) "
        "WHERE owner = ? AND value_id = ? ORDER BY number"
    )
    rows = query(store, sql, run_id, value_id) or query(store, in_chunks, run_id, value_id)
    return b"".join(body for (body,) in rows)
