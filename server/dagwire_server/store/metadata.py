"""What the runtime asks of a database beside runs: templates, schedules, types and cached results.

A change takes an idempotency record and gives the one that holds its request id: its own, with the
result as its subject, or else an earlier one, in which case nothing has changed.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

from dagwire_server.base.errors import NotFoundError
from dagwire_server.base.values import quote
from dagwire_server.store.idempotency import IdempotencyRecord


class TemplateRef(NamedTuple):
    name: str
    version: int = 0
    """0 is the latest or, in a deletion, all."""

    def not_found(self) -> NotFoundError:
        version = f"version {self.version} of a " if self.version else ""
        return NotFoundError(f"there is no {version}template {quote(self.name)}")


class TemplateRecord(NamedTuple):
    name: str
    version: int
    time: int
    document: str = ""


class ScheduleRecord(NamedTuple):
    name: str
    template: str
    version: int
    cron: str
    time_zone: str
    allow_overlap: bool
    next_time: int = 0
    last_run_id: str = ""
    last_problem: str = ""
    input_json: str = ""
    author: str = ""
    """The name of the token that saved it."""


class MetadataStore(Protocol):
    """A missing template, schedule or node type raises NotFoundError."""

    async def save_template(
        self, name: str, document: str, time: int, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord:
        """The result is the version: the latest if it has this document, or else a new one."""

    async def read_template(self, wanted: TemplateRef) -> TemplateRecord: ...

    async def list_templates(self, after_name: str, limit: int) -> list[TemplateRecord]:
        """The latest version of each, without its document."""

    async def list_versions(self, name: str, after: int, limit: int) -> list[TemplateRecord]: ...

    async def delete_template(
        self, unwanted: TemplateRef, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord:
        """Raises WrongStateError if a schedule would be left without its template."""

    async def save_schedule(
        self, schedule: ScheduleRecord, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord:
        """One that it replaces keeps its last run and, if its times are the same, its next one."""

    async def list_schedules(self, from_name: str, limit: int) -> list[ScheduleRecord]: ...

    async def first_schedule(self) -> ScheduleRecord | None:
        """The one that is due soonest."""

    async def note_firing(self, fired: ScheduleRecord, due_time: int) -> None:
        """Save its next time, last run and last problem, if it is still due at `due_time`."""

    async def delete_schedule(
        self, name: str, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord: ...

    async def save_node_types(self, definitions: Mapping[str, bytes]) -> None:
        """By name: what workers say of their types, in place of what was said before."""

    async def read_node_types(self) -> dict[str, bytes]: ...

    async def delete_node_type(
        self, name: str, idempotency: IdempotencyRecord
    ) -> IdempotencyRecord: ...

    async def read_cached(self, key: bytes, since: int, now: int) -> tuple[bytes, bytes] | None:
        """The output and metadata, if they were written after `since` and have not expired."""

    async def write_cached(
        self,
        key: bytes,
        output: bytes,
        metadata: bytes,
        time: int,
        expiry: int,
        blob_ids: Collection[str] = (),
    ) -> None:
        """The blobs are kept until it expires. It also clears away a few that have expired."""
