"""What calls give back: plain immutable values."""

from datetime import datetime
from typing import Any

from msgspec import Struct, structs, to_builtins

from dagwire.errors import Fault
from dagwire.literals import (
    EdgeKind,
    EdgeState,
    ErrorKind,
    NodeStatus,
    Outcome,
    RunStatus,
    WaitKind,
)


class Failure(Struct, frozen=True):
    """Why a node or a run did not succeed."""

    reason: str
    message: str
    kind: ErrorKind = "failed"
    """What the engine goes by, since a handler can choose any reason."""

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


class Usage(Struct, frozen=True):
    """What was spent. It is false if nothing was, and adds up with `+`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0
    """In the currency of the operator's prices."""

    def __bool__(self) -> bool:
        return bool(self.input_tokens or self.output_tokens or self.cost)

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cost + other.cost,
        )


class Run(Struct, frozen=True):
    """A run as it stood when the server answered."""

    id: str
    status: RunStatus
    output: Any
    """None until the run has completed."""
    error: Failure | None
    failed_node: str | None
    """The first node that failed the run."""
    node_count: int
    masked: bool = False
    """Whether a secret in the output is shown as "***"."""


class Wait(Struct, frozen=True):
    """What a waiting node waits for."""

    kind: WaitKind
    key: str | None
    """What a call must name in order to end it, such as an `approval_id`."""
    due: datetime | None
    """When it ends by itself."""


class Edge(Struct, frozen=True):
    """An edge between two nodes of a run, at any depth."""

    source: str
    target: str
    kind: EdgeKind
    on: Outcome
    """How the source of a declared edge must end."""
    condition: str | None
    state: EdgeState | None = None
    """None until it has been decided, and in the event that lists it."""


class Node(Struct, frozen=True):
    """One node of a run."""

    id: str
    type: str
    label: str
    status: NodeStatus
    attempts: int
    output: Any
    """Its output, or what it left when it failed."""
    metadata: dict[str, Any]
    error: Failure | None
    skip_reason: str | None
    started_at: datetime | None
    ended_at: datetime | None
    usage: Usage
    """What its attempts and its children have spent."""
    wait_reason: str | None
    """What it waits for, if it could start but for a worker, a concurrency key or a rate."""
    worker_id: str | None
    """The worker that was given its latest attempt; None if the server ran it."""
    masked: bool = False
    """Whether a secret in its output, metadata or error is shown as "***"."""
    wait: Wait | None = None
    """What it waits for, while its status is "waiting"."""
    parent_id: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The JSON form."""
        extras = {
            "metadata": self.metadata,
            "skip_reason": self.skip_reason,
            "wait_reason": self.wait_reason,
            "worker_id": self.worker_id,
            "wait": self.wait and to_builtins(self.wait),
            "parent_id": self.parent_id,
        }
        return {
            **_outcome(self),
            "attempts": self.attempts,
            **{name: value for name, value in extras.items() if value},
        }


class Attempt(Struct, frozen=True):
    """One attempt of a node."""

    number: int
    status: NodeStatus
    started_at: datetime | None
    ended_at: datetime | None
    worker_id: str | None
    output: Any
    """Its output, or what it left when it failed."""
    error: Failure | None
    traceback: str | None
    """Where its handler raised, if it did."""


class NodeDetails(Struct, frozen=True):
    """A node with what it was given, and each of its attempts."""

    node: Node
    params: Any
    """Its params with their templates filled in, and with "***" for secrets."""
    params_problem: str | None
    """Why it got no params, if it got none."""
    item: Any
    has_item: bool
    """Whether it is an item of `for_each` or is inside one, since an item may be None."""
    attempts: list[Attempt]
    """Oldest first, including those before a retry."""

    def to_dict(self) -> dict[str, Any]:
        """The JSON form: the node's, with a list as its `attempts`."""
        return {
            "node_id": self.node.id,
            "type": self.node.type,
            **self.node.to_dict(),
            "params": self.params,
            **({"params_problem": self.params_problem} if self.params_problem else {}),
            **({"item": self.item} if self.has_item else {}),
            "attempts": to_builtins(self.attempts),
        }


class NewNode(Struct, frozen=True):
    """A node that was added to a run. A child's id is its parent's, a "/", and its own part."""

    id: str
    type: str
    label: str


class Extension(Struct, frozen=True):
    """Nodes that were added to an open run."""

    status: RunStatus
    """The run's, which is "waiting" while it has nothing to do."""
    nodes: dict[str, Node]
    """By id, in the order given; empty unless the call waited."""
    node_count: int


class RunDetails(Run, frozen=True, kw_only=True):
    """A run with all of its nodes."""

    name: str
    labels: dict[str, str]
    started_at: datetime
    ended_at: datetime | None
    last_sequence: int
    """Watch after this to see every later change."""
    nodes: dict[str, Node]
    """By id, in the graph's order, and then those that were added, in theirs."""
    graph: dict[str, Any] | None
    """If it was asked for: a document that does the same again, with the run's input."""
    usage: Usage
    graph_masked: bool = False
    """Whether `graph` has "***" in place of a secret, and so would not do the same again."""
    edges: list[Edge] | None = None
    """If they were asked for: every edge, with those into one node together."""

    def to_dict(self) -> dict[str, Any]:
        """The JSON form."""
        nodes = {node.id: node.to_dict() for node in self.nodes.values()}
        edges = {} if self.edges is None else {"edges": to_builtins(self.edges)}
        return {"run_id": self.id, **_outcome(self), "nodes": nodes, **edges}


class RunSummary(Struct, frozen=True, rename={"id": "run_id"}):
    """A run in a listing."""

    id: str
    status: RunStatus
    name: str
    labels: dict[str, str]
    node_count: int
    started_at: datetime
    ended_at: datetime | None


class Approval(Struct, frozen=True):
    """A request that waits for a person's answer."""

    run_id: str
    node_id: str
    name: str
    """The name of the run's graph."""
    approval_id: str
    prompt: str
    context: Any
    schema: Any
    """The JSON Schema of the data that an approval must bring; None if it needs none."""
    approvers: list[str]
    """Who may answer; empty if anyone may."""
    barred: str | None
    """Who may not, having submitted the run."""
    asked_at: datetime
    due: datetime | None
    """When it times out."""
    also_barred: list[str] = []
    """Who else may not answer, having changed what the run does."""


class Template(Struct, frozen=True, omit_defaults=True):
    """One version of a saved graph."""

    name: str
    version: int
    saved_at: datetime
    document: str | None = None
    """The graph as it was written; None in a listing."""


class Schedule(Struct, frozen=True):
    """Submits a template at the times of a cron expression."""

    name: str
    template: str
    """As "name@3", or as "name" for the latest version at each firing."""
    cron: str
    time_zone: str
    input: dict[str, Any] | None
    allow_overlap: bool
    next_at: datetime | None
    last_run_id: str | None
    last_problem: str | None
    """Why its latest time started no run."""


class ConditionalEdge(Struct, frozen=True):
    """An incoming edge that has a condition, or follows a failure or a rejection."""

    source: str
    condition: str | None
    on: Outcome


class LayerNode(Struct, frozen=True):
    """A node and its neighbours. The server cuts a very long list short, as its count shows."""

    id: str
    type: str
    label: str
    predecessors: list[str]
    predecessor_count: int
    successors: list[str]
    successor_count: int
    conditional_edges: list[ConditionalEdge]
    conditional_edge_count: int


class Validation(Struct, frozen=True):
    """Every fault of a graph, or, if it has none, its nodes by depth."""

    valid: bool
    faults: list[Fault]
    layers: list[list[LayerNode]]


class NodeType(Struct, frozen=True):
    """A kind of work that the server can do."""

    name: str
    description: str
    params_schema: dict[str, Any] | None
    output_schema: dict[str, Any] | None
    pure: bool
    blocking: bool
    idempotent: bool
    disabled_reason: str | None
    """If the operator has not allowed the type: what would allow it."""
    remote: bool
    """Workers run it, and its nodes wait while there are none."""


class Worker(Struct, frozen=True, rename={"id": "worker_id"}):
    """A process that serves node types, and holds a lease."""

    id: str
    name: str
    types: list[str]
    capacity: int
    running: int
    connected: bool
    """False while it is away, and may yet come back to its work."""
    draining: bool
    """It takes no more work."""


class Token(Struct, frozen=True):
    """Who a caller is, and what it may do."""

    name: str
    """Empty for the server's own token."""
    namespace: str
    roles: list[str]
    created_at: datetime | None


class NewToken(Token, frozen=True):
    """A token that has just been made."""

    secret: str
    """What its holder sends. It is left out of the repr, which may end up in a log."""

    def __repr__(self) -> str:
        return f"<NewToken {self.name!r} in {self.namespace!r}>"


def _outcome(of: RunDetails | Node) -> dict[str, Any]:
    error = of.error and structs.asdict(of.error)
    usage = {"usage": structs.asdict(of.usage)} if of.usage else {}
    masked = {"masked": True} if of.masked else {}
    return {"status": of.status, "output": of.output, "error": error, **usage, **masked}
