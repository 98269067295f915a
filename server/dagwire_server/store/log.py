"""What the runtime asks of a database."""

from collections.abc import AsyncGenerator, Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

import msgspec

from dagwire.v1.engine_pb2 import RunStatus
from dagwire.v1.events_pb2 import WorkflowEvent
from dagwire_server.store.blobs.store import BlobStore
from dagwire_server.store.cluster import Cluster
from dagwire_server.store.errors import StoreError
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.limiter import LimitGrant, LimitRequest
from dagwire_server.store.metadata import MetadataStore

RUN_FORMAT = 2
"""The format in which this server writes a run's log. Each stored run records its own."""


def run_id_prefix(time: int) -> str:
    """A run's id starts with its time, so the order of ids is the order of age."""
    return f"{time:013x}"


class RunRecord(msgspec.Struct, gc=False):
    """A run's row in listings."""

    run_id: str
    name: str
    labels: Mapping[str, str]
    status: RunStatus.ValueType
    node_count: int
    start_time: int
    end_time: int
    wake_time: int | None
    """When the run next needs to be in memory: 0 for now, None for not until it is asked for."""


class LogEntry(msgspec.Struct, gc=False):
    """One batch of one run's events."""

    run_id: str
    first_sequence: int
    last_sequence: int
    ends_run: bool
    events: bytes
    name: str
    labels: Mapping[str, str]
    position: int = 0
    """Its place among the entries of all runs, in the order of their commits."""


class Append(msgspec.Struct, gc=False):
    """One run's share of a commit. It lands whole, or not at all."""

    run_id: str
    entries: list[LogEntry]
    values: Mapping[str, bytes]
    record: RunRecord | None
    """Set if it has changed."""
    plan: bytes | None
    """Set in a run's first append."""
    idempotency: Sequence[IdempotencyRecord]
    waits: Mapping[str, WorkflowEvent | None] = {}
    """By node id: the event that began a wait which others must find, or None if that has ended."""
    releasing: Collection[str] = ()
    """The nodes that give back their concurrency keys, if they have any."""
    types: Collection[str] | None = None
    """Set if they have changed: the node types that a replica needs to take the run over."""
    hands_over: bool = False
    """With this append the replica gives up the run, for any other to claim."""
    blobs: Mapping[str, str] = {}
    """By blob id: the run's value that it is, or "". The store adds those that the JSON names."""
    checkpoint: bytes | None = None
    """Set to replace the run's snapshot."""

    @property
    def writes(self) -> bool:
        changes = self.entries or self.record or self.idempotency or self.types or self.hands_over
        return bool(changes or self.releasing or self.checkpoint)


type Outcome = IdempotencyRecord | StoreError | None
"""None if the append landed. A new run whose request id was taken gets the earlier record, and an
append that can never land, as when another writer has its sequence or its run, gets an error of
its own.
"""


class Page(NamedTuple):
    entries: list[LogEntry]
    more: bool


class UpgradedRun(NamedTuple):
    """What replaces the parts of a run that an earlier format stored."""

    run_id: str
    bodies: Mapping[int, bytes]
    """By the last sequence of each entry: its events."""
    values: Mapping[str, bytes]
    """To add."""
    waits: Mapping[str, WorkflowEvent]
    """As in `Append`: all that the run has."""


class RunFilter(NamedTuple):
    status: int = 0
    name: str = ""
    labels: Mapping[str, str] = {}


class Store(Protocol):
    """One namespace's runs.

    Every method raises StoreError if the database fails. Reads see only what is committed.
    """

    @property
    def metadata_store(self) -> MetadataStore: ...

    @property
    def blobs(self) -> BlobStore: ...

    @property
    def cluster(self) -> Cluster | None:
        """None if this server has the store to itself."""

    async def keep_blobs_in(self, location: str) -> None:
        """Say where new blobs and large values go. Raises StartupError."""

    async def append(self, appends: Sequence[Append], *, resend: bool) -> list[Outcome]:
        """Commit durably, and set each entry's `position`. One call runs at a time.

        With `resend`, the same appends failed before, and any that landed are not added again.
        """

    async def write_ahead(self, append: Append) -> Append:
        """Gives the append with `blobs` in place of the values that would make its commit slow."""

    async def admit(self, requests: Sequence[LimitRequest], now: int) -> list[LimitGrant]:
        """Apply `limiter.acquire` to the requests' keys and save what it decides, as one step.

        Each admitted node holds its concurrency key until an append is `releasing` it. A store that
        has a cluster goes by its own clock, and admits nothing for another replica's run.
        """

    async def head(self) -> int:
        """The highest position that an entry has had, or 0."""

    async def horizon(self) -> int:
        """The highest position of an entry that has expired, or 0."""

    async def read_plan(self, run_id: str) -> bytes | None: ...

    async def read_run(self, run_id: str, after_sequence: int) -> Page:
        """The first entry may begin at or before `after_sequence`."""

    async def read_all(self, after_position: int) -> Page: ...

    async def read_value(self, run_id: str, value_id: str) -> bytes | None: ...

    async def read_values(self, run_id: str, value_ids: Collection[str]) -> dict[str, bytes]:
        """Those that the run has."""

    def stream_value(
        self, run_id: str, value_id: str, start: int = 0, end: int | None = None
    ) -> AsyncGenerator[bytes]:
        """In chunks of at most 1 MiB. Raises NotFoundError."""

    async def share_values(self, run_id: str, value_ids: Collection[str]) -> dict[str, str]:
        """The `blobs` for an append that gives another run these values, and this run's files.

        That append must land within the collector's grace. Raises NotFoundError.
        """

    async def read_checkpoint(self, run_id: str) -> bytes | None: ...

    async def held_keys(self, run_id: str) -> dict[str, bytes]:
        """The concurrency keys that a run's nodes hold, by node."""

    async def read_record(self, run_id: str) -> RunRecord | None: ...

    async def last_entry(self, run_id: str) -> LogEntry | None: ...

    async def list_runs(self, matching: RunFilter, before_id: str, limit: int) -> list[RunRecord]:
        """Newest first. An empty `before_id` starts from the newest."""

    async def due_runs(self, time: int, types: Collection[str]) -> list[str]:
        """The runs whose `wake_time` is no later than this, and that this server may take.

        In a cluster, those are the ones that `Cluster.claim` would win, and whose types are all
        among `types`.
        """

    async def list_approvals(
        self, run_id: str, approver: str, after: tuple[str, str], limit: int
    ) -> tuple[list[tuple[str, WorkflowEvent]], bool]:
        """The waits for a person, with their graphs' names, by run and node id; and `more`."""

    async def ended_runs(self, before_time: int, after_id: str, limit: int) -> list[str]:
        """Oldest first."""

    async def delete_runs(
        self, run_ids: Sequence[str], idempotency: IdempotencyRecord, *, expired: bool
    ) -> IdempotencyRecord:
        """Unless the request id is taken. Gives the record that holds it.

        A run that another replica has just retried is spared; unless `expired`, by WrongStateError.
        The runs vanish in one commit, and their bytes are cleared away in as many as that takes.
        """

    async def collect(self, before: int) -> int | None:
        """Delete the blobs that nothing has named since `before`, and finish cut-off deletions.

        Gives the earliest time at which another blob may have lost, or may lose, its last name.
        """

    async def outdated_runs(self, limit: int) -> list[str]:
        """Some of the runs whose format is earlier than RUN_FORMAT. It reads no other run."""

    async def upgrade_runs(self, runs: Sequence[UpgradedRun]) -> None:
        """Rewrite the runs and give them RUN_FORMAT, in one transaction.

        A run that is gone, or that another replica has upgraded meanwhile, is left alone.
        """

    async def find_request(self, request_id: str) -> IdempotencyRecord | None: ...
