"""What must hold of every run's events. It shares no code with the engine."""

from collections import defaultdict

from tests.stored import stored_runs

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


def check_stream(graph, events):
    """`graph` is in the canonical spelling. The run need not have ended."""
    nodes = {node["id"]: node for node in graph.get("nodes", [])}
    upstream = defaultdict(list)
    for node_id, node in nodes.items():
        depends_on = node.get("depends_on", [])
        upstream[node_id] += [depends_on] if isinstance(depends_on, str) else depends_on
    for edge in graph.get("edges", []):
        upstream[edge["target"]].append(edge["source"])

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
            assert last.get(node_id) in _MAY_FOLLOW["node_started"], f"misplaced: {event}"
            continue

        assert last.get(node_id) in _MAY_FOLLOW[kind], f"{event} after {last.get(node_id)}"
        if kind in ("node_started", "node_skipped") and node_id not in last:
            early = [name for name in upstream[node_id] if last.get(name) not in _SETTLING]
            assert not early, f"{event} before {early[:5]} settled"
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
                for table in (nodes, last, attempts, retries_used, children):
                    table.pop(name, None)
            children[node_id] = []


def check_store(store):
    for graph, events in stored_runs(store).values():
        check_stream(graph, events)
