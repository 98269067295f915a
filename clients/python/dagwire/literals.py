"""The API's enums as words. "unknown" comes from a newer server.

scripts/generate-sdk-types writes this file. Do not edit it.
"""

from typing import Literal

type EventKind = Literal[
    "workflow_started",
    "node_started",
    "node_completed",
    "node_progress",
    "node_output",
    "node_retrying",
    "node_failed",
    "node_skipped",
    "node_cancelled",
    "workflow_completed",
    "workflow_failed",
    "workflow_cancelled",
    "workflow_stopping",
    "human_approval_request",
    "human_approval_response",
    "workflow_paused",
    "workflow_resumed",
    "workflow_retried",
    "node_reset",
    "graph_extended",
    "node_usage",
    "node_queued",
    "unknown",
]

type RunStatus = Literal[
    "running", "completed", "failed", "cancelled", "waiting", "paused", "unknown"
]
RUN_STATUSES: dict[int, RunStatus] = {
    1: "running",
    2: "completed",
    3: "failed",
    4: "cancelled",
    5: "waiting",
    6: "paused",
}

type NodeStatus = Literal[
    "pending", "running", "waiting", "completed", "failed", "skipped", "cancelled", "unknown"
]
NODE_STATUSES: dict[int, NodeStatus] = {
    1: "pending",
    2: "running",
    3: "waiting",
    4: "completed",
    5: "failed",
    6: "skipped",
    7: "cancelled",
}

type ErrorKind = Literal[
    "failed",
    "rejected",
    "unanswered",
    "timed_out",
    "interrupted",
    "worker_lost",
    "crashed",
    "not_started",
    "exhausted",
    "cancelled",
    "unknown",
]
ERROR_KINDS: dict[int, ErrorKind] = {
    1: "failed",
    2: "rejected",
    3: "unanswered",
    4: "timed_out",
    5: "interrupted",
    6: "worker_lost",
    7: "crashed",
    8: "not_started",
    9: "exhausted",
    10: "cancelled",
}

type WaitKind = Literal["timer", "backoff", "person", "children", "unknown"]
WAIT_KINDS: dict[int, WaitKind] = {1: "timer", 2: "backoff", 3: "person", 4: "children"}

type EdgeKind = Literal["declared", "implied", "sequence", "unknown"]
EDGE_KINDS: dict[int, EdgeKind] = {1: "declared", 2: "implied", 3: "sequence"}

type EdgeState = Literal["taken", "not_taken", "unknown"]
EDGE_STATES: dict[int, EdgeState] = {1: "taken", 2: "not_taken"}

type Expansion = Literal["items", "iterations", "graph", "agent", "unknown"]
EXPANSIONS: dict[int, Expansion] = {1: "items", 2: "iterations", 3: "graph", 4: "agent"}

type Outcome = Literal["completed", "failed", "rejected", "unknown"]
OUTCOMES: dict[int, Outcome] = {1: "completed", 2: "failed", 3: "rejected"}
