"""What goes into a run's machine and what comes out. Commands are plain, serialisable data."""

from collections.abc import Callable

import msgspec

from dagwire.execution.reports import Inputs, Job, Report, Usage
from dagwire_server.base.masking import NO_SECRETS, Secrets
from dagwire_server.core.ready import Partition
from dagwire_server.core.records import Answer, Error, Result, Stored
from dagwire_server.graph.spec import BudgetSpec, RunSpec


class _Message(msgspec.Struct, tag_field="kind", gc=False):
    pass


class Advance(_Message):
    """Do a slice of the work that is owed, and of the timers that are due."""


class StartReady(_Message):
    """There is room for these nodes. Any that is no longer ready is passed over."""

    node_ids: list[str]
    worker_id: str = ""


class Queue(_Message):
    """Say why a partition's nodes wait."""

    partition: Partition
    message: str


class Extend(_Message):
    """Nodes that have been validated against the run, or none."""

    extension: RunSpec | None
    close: bool = False
    author: str = ""
    """The name of the token that sent them."""


class CancelRun(_Message):
    reason: str = ""
    force: bool = False


class CancelNode(_Message):
    node_id: str
    reason: str = ""


class EndWait(_Message):
    node_id: str
    delivery: Answer | None = None
    """What the wait was for. None says that its time has come."""
    key: str = ""
    """That of the wait which is meant. Empty means the node's latest."""


class Pause(_Message):
    reason: str = ""


class Resume(_Message):
    pass


class Retry(_Message):
    from_nodes: tuple[str, ...] = ()
    outputs: dict[str, bytes] = {}
    """JSON text, by the id of the node that is to complete with it instead of running."""
    budget: BudgetSpec | None = None
    author: str = ""
    """The name of the token that asked for it."""


class Inherited(_Message):
    """How a node settled in the run that this one is a fork of."""

    node_id: str
    status: int
    output_json: bytes | Stored
    metadata_json: bytes
    error: Error | None
    skip_reason: str
    failures_json: bytes
    sealed: bytes
    """If those hold secrets: their encrypted form."""


class Inherit(_Message):
    """A fork's first command."""

    nodes: list[Inherited]
    shared: list[str] = []
    """The ids of the earlier run's stored values that their outputs refer to."""
    copied: dict[str, bytes] = {}
    """By id: those that they refer to in the earlier run's events."""


class Reclaim(_Message):
    """The store says that these nodes hold concurrency keys. A loaded run's first command."""

    node_ids: list[str]


class Abandon(_Message):
    """The machine hit a bug. End the run without trusting anything but its state."""

    message: str


class CacheQuery(_Message):
    """All that decides a node's result."""

    type: str
    code_version: str
    params_json: bytes
    variant: str
    """What else sets a result apart."""
    inputs: Callable[[], Inputs] | None
    """None if its handler never reads them."""
    ttl_ms: float
    refresh: bool
    """A retry has asked for this work to be done again, so an earlier result will not do."""
    secrets: Secrets


class LookUp(_Message):
    """Answer with a LookedUp."""

    node_id: str
    query: CacheQuery


class LookedUp(_Message):
    look_up: LookUp
    found: Result | None


class Loaded(_Message):
    """Answers `Machine.begin_load`, with each value's text by its id."""

    texts: dict[str, bytes]


type Request = CancelRun | CancelNode | EndWait | Pause | Resume | Retry | Extend
type Command = (
    Advance
    | StartReady
    | Queue
    | Report
    | LookedUp
    | Loaded
    | Request
    | Inherit
    | Reclaim
    | Abandon
)


class Launch(Job, kw_only=True):
    """Run an attempt, once its NodeStarted is committed."""

    caching: CacheQuery | None = None
    sequence: int = 0
    """Of its NodeStarted, if a worker runs it."""
    secrets: Secrets = NO_SECRETS
    """Those that are masked in its run."""
    spent: Usage = Usage()
    """What the log already has of the usage of an attempt that is adopted."""


class Adopt(_Message):
    """Look after an attempt that a worker was given before this machine was made."""

    node_id: str
    worker_id: str
    launch: Launch
    """Without its params and inputs."""
    elapsed_ms: float


class Abort(_Message):
    """Stop a node's attempt, once its end is committed. Answer with an AttemptStopped."""

    node_id: str


class Suspect(_Message):
    """A process has died while this node's handler was running there."""

    node_id: str
    type: str
    code_version: str
    is_proven: bool
    """It had that process to itself."""


type Instruction = Launch | Adopt | Abort | LookUp | Suspect
