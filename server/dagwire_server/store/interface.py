"""What the runtime asks of a database."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, TypeAlias

import msgspec


class StoreError(Exception):
    """The database failed. If it was writing, the write may or may not have landed."""


class RunRecord(msgspec.Struct, gc=False):
    """A run's row in listings."""

    run_id: str
    name: str
    labels: Mapping[str, str]
    status: int
    node_count: int
    start_time: int
    end_time: int
    wake_time: int | None
    """When the run next needs to be in memory: 0 for now, None for not until it is asked for."""


class Receipt(NamedTuple):
    """Remembers a request, so that sending it again changes nothing."""

    request_id: str
    fingerprint: bytes
    run_id: str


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
    receipts: Sequence[Receipt]


Outcome: TypeAlias = Receipt | None
"""None if the append landed. A new run whose request id was taken gets the earlier receipt."""


class Page(NamedTuple):
    entries: list[LogEntry]
    more: bool


class RunFilter(NamedTuple):
    status: int = 0
    name: str = ""
    labels: Mapping[str, str] = {}


class Store(Protocol):
    """Every method raises StoreError if the database fails. Reads see only what is committed."""

    async def append(self, appends: Sequence[Append], *, resend: bool) -> list[Outcome]:
        """Commit durably, and set each entry's `position`. One call runs at a time.

        With `resend`, the same appends failed before, and any that landed are not added again.
        """

    async def head(self) -> int:
        """The position of the last entry, or 0."""

    async def read_plan(self, run_id: str) -> bytes | None: ...

    async def read_run(self, run_id: str, after_sequence: int) -> Page:
        """The first entry may begin at or before `after_sequence`."""

    async def read_all(self, after_position: int) -> Page: ...

    async def read_value(self, run_id: str, value_id: str) -> bytes | None: ...

    async def last_entry(self, run_id: str) -> LogEntry | None: ...

    async def list_runs(self, matching: RunFilter, before_id: str, limit: int) -> list[RunRecord]:
        """Newest first. An empty `before_id` starts from the newest."""

    async def due_runs(self, time: int) -> list[str]:
        """The runs whose `wake_time` is no later than this."""

    async def find_receipt(self, request_id: str) -> Receipt | None: ...

    async def close(self) -> None: ...
