"""Reads and deletes runs. Each database adds its own way to append and to admit."""

from collections.abc import AsyncGenerator, Collection, Sequence
from typing import Any

from dagwire.v1.engine_pb2 import RUN_STATUS_COMPLETED
from dagwire.v1.events_pb2 import WAIT_KIND_PERSON, WorkflowEvent
from dagwire_server.base.errors import StartupError, WrongStateError
from dagwire_server.base.values import decode
from dagwire_server.store.blobs.backends import Backends
from dagwire_server.store.blobs.locations import IN_DATABASE, is_s3
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.log import (
    Append,
    LogEntry,
    Page,
    RunFilter,
    RunRecord,
    UpgradedRun,
    run_id_prefix,
)
from dagwire_server.store.sql.blob_chunks import DatabaseBackend
from dagwire_server.store.sql.blobs import SqlBlobStore
from dagwire_server.store.sql.collector import Collector
from dagwire_server.store.sql.dialect import Dialect, Steps, change, select
from dagwire_server.store.sql.idempotency import FIND_IDEMPOTENCY, once
from dagwire_server.store.sql.metadata import SqlMetadataStore
from dagwire_server.store.sql.pacing import BulkWriter
from dagwire_server.store.sql.purging import UNPURGED_RUNS, begin_purge, continue_purge
from dagwire_server.store.sql.rows import RUN_COLUMNS, label_line, parameters, run_record, tags_of
from dagwire_server.store.sql.upgrade import OUTDATED_RUNS, upgrade
from dagwire_server.store.sql.values import SqlValues

# A deleted run's entries stay for a moment after its row has gone. The LEFT JOIN, and the coalesce
# that leaves those out, keep the planner from starting with the runs.
_ENTRIES = """
    SELECT body, log.run_id, first_sequence, last_sequence, ends_run, name, labels, position
    FROM ns.log LEFT JOIN ns.runs ON runs.run_id = log.run_id WHERE coalesce(status, -1) >= 0
"""
_OF_RUN = "run_id = $1 AND EXISTS (SELECT 1 FROM ns.runs WHERE run_id = $1)"
_PLAN = f"SELECT body FROM ns.log WHERE {_OF_RUN} AND last_sequence = 0"
_CHECKPOINT = f"SELECT body FROM ns.checkpoints WHERE {_OF_RUN}"
_RUNS = f"SELECT {RUN_COLUMNS} FROM ns.runs"
_ALL = "SELECT run_id AS id FROM ns.runs WHERE $1 = 0 AND run_id < $2"
_TAGGED = "SELECT run_id AS id FROM ns.tags WHERE tag = $1 AND run_id < $2"
# A partial index is used only if the query repeats the index's own test.
_WITH_STATUS = f"""
    SELECT run_id AS id FROM ns.runs
    WHERE status = $1 AND status != {RUN_STATUS_COMPLETED} AND run_id < $2
"""
_SIZE = "SELECT count(*) FROM ({} LIMIT 2000) AS some_ids"
_LISTING = f"""
    SELECT {RUN_COLUMNS} FROM ({{ids}}) AS ids CROSS JOIN ns.runs WHERE run_id = id{{where}}
    ORDER BY id DESC LIMIT $3
"""
_IN_RANGE = "(run_id, node_id) > ($1, $2) AND run_id <= $3 ORDER BY run_id, node_id LIMIT $4"
_ANYONES = f"SELECT run_id, node_id FROM ns.waits WHERE kind = {WAIT_KIND_PERSON} AND {_IN_RANGE}"
_SOMEONES = " UNION ".join(
    "SELECT * FROM ("
    f"SELECT run_id, node_id FROM ns.approvers WHERE approver = {name} AND {_IN_RANGE}) AS theirs"
    for name in ("$5", "''")
)
_APPROVALS = """
    SELECT (SELECT event FROM ns.waits WHERE run_id = page.run_id AND node_id = page.node_id)
        AS body, (SELECT name FROM ns.runs WHERE run_id = page.run_id)
    FROM ({}) AS page ORDER BY page.run_id, page.node_id LIMIT $4
"""
_ENDED_RUNS = """
    SELECT run_id FROM ns.runs WHERE run_id > $1 AND run_id < $2 AND end_time BETWEEN 1 AND $3
    ORDER BY run_id LIMIT $4
"""
# "0" follows "/", and the last test is the partial index's own.
_ONE_IN_S3 = """
    SELECT location FROM ns.blobs WHERE location > 's3://' AND location < 's3:/0' AND location != ''
    LIMIT 1
"""
_AFTER_EVERY_ID = "\U0010ffff"


class SqlStore:
    def __init__(self, sql: Dialect) -> None:
        self._sql = sql
        self.metadata_store = SqlMetadataStore(sql)
        self._bulk = BulkWriter(sql)
        self._backends = Backends({IN_DATABASE: DatabaseBackend(sql, self._bulk)})
        self.blobs = SqlBlobStore(sql, self._bulk, self._backends)
        self._values = SqlValues(sql, self._backends)
        self._collector = Collector(sql, self._bulk, self._backends)

    async def keep_blobs_in(self, location: str) -> None:
        # Only an s3:// location keeps S3's credentials from the nodes.
        if not is_s3(location) and (rows := await self._sql.rows(_ONE_IN_S3)):
            url = rows[0][0].rpartition("/")[0]
            raise StartupError(f"the store has blobs in S3: give --blobs {url}")
        self._backends.location = location

    async def horizon(self) -> int:
        return int((await self._sql.rows("SELECT highest_expired FROM ns.deletions"))[0][0])

    async def read_plan(self, run_id: str) -> bytes | None:
        rows = await self._sql.rows(_PLAN, run_id)
        return rows[0][0] if rows else None

    async def read_run(self, run_id: str, after_sequence: int) -> Page:
        where = "log.run_id = $1 AND last_sequence > $2 ORDER BY last_sequence"
        return await self._page(where, run_id, after_sequence)

    async def read_all(self, after_position: int) -> Page:
        where = "position > $1 AND last_sequence > 0 ORDER BY position"
        return await self._page(where, after_position)

    async def read_value(self, run_id: str, value_id: str) -> bytes | None:
        return await self._values.read(run_id, value_id)

    async def read_values(self, run_id: str, value_ids: Collection[str]) -> dict[str, bytes]:
        return await self._values.read_many(run_id, value_ids)

    def stream_value(
        self, run_id: str, value_id: str, start: int = 0, end: int | None = None
    ) -> AsyncGenerator[bytes]:
        return self._values.stream(run_id, value_id, start, end)

    async def share_values(self, run_id: str, value_ids: Collection[str]) -> dict[str, str]:
        return await self._values.share(run_id, value_ids, self.blobs)

    async def read_checkpoint(self, run_id: str) -> bytes | None:
        rows = await self._sql.rows(_CHECKPOINT, run_id)
        return rows[0][0] if rows else None

    async def held_keys(self, run_id: str) -> dict[str, bytes]:
        query = "SELECT node_id, key FROM ns.holders WHERE run_id = $1"
        return dict(await self._sql.rows(query, run_id))

    async def read_record(self, run_id: str) -> RunRecord | None:
        rows = await self._sql.rows(f"{_RUNS} WHERE run_id = $1", run_id)
        return run_record(*rows[0]) if rows else None

    async def last_entry(self, run_id: str) -> LogEntry | None:
        page = await self._page("log.run_id = $1 ORDER BY last_sequence DESC LIMIT 1", run_id)
        return page.entries[0] if page.entries else None

    async def list_runs(self, matching: RunFilter, before_id: str, limit: int) -> list[RunRecord]:
        """It follows the index that has the fewest runs for this filter, and tests the rest."""
        indexes = [(_TAGGED, tag) for tag in tags_of(matching.name, matching.labels)]
        if matching.status not in (0, RUN_STATUS_COMPLETED):
            indexes.append((_WITH_STATUS, matching.status))
        before_id = before_id or _AFTER_EVERY_ID
        if len(indexes) > 1:
            sizes = [
                (await self._sql.rows(_SIZE.format(ids), key, before_id))[0] for ids, key in indexes
            ]
            indexes = [indexes[sizes.index(min(sizes))]]

        tests: list[tuple[str, object]] = []
        if matching.status:
            tests.append(("status + 0 = {}", matching.status))  # The `+ 0` keeps its index out.
        if matching.name:
            tests.append(("name = {}", matching.name))
        for label in matching.labels.items():
            tests.append(("replace(labels, {}, '') != labels", label_line(*label)))
        where = "".join(
            f" AND {test.format(f'${n}')}" for n, (test, _) in enumerate(tests, start=4)
        )
        ids, key = indexes[0] if indexes else (_ALL, 0)
        query = _LISTING.format(ids=ids, where=where)
        rows = await self._sql.rows(query, key, before_id, limit, *(each for _, each in tests))
        return [run_record(*row) for row in rows]

    async def list_approvals(
        self, run_id: str, approver: str, after: tuple[str, str], limit: int
    ) -> tuple[list[tuple[str, WorkflowEvent]], bool]:
        bounds = *max(after, (run_id, "")), run_id or _AFTER_EVERY_ID, limit + 1
        keys, arguments = (_SOMEONES, (*bounds, approver)) if approver else (_ANYONES, bounds)
        rows, more = await self._sql.page(_APPROVALS.format(keys), *arguments)
        found = [(name, WorkflowEvent.FromString(event)) for event, name in rows[:limit]]
        return found, more or len(rows) > limit

    async def ended_runs(self, before_time: int, after_id: str, limit: int) -> list[str]:
        bounds = after_id, run_id_prefix(before_time), before_time
        return [run_id for (run_id,) in await self._sql.rows(_ENDED_RUNS, *bounds, limit)]

    async def delete_runs(
        self, run_ids: Sequence[str], idempotency: IdempotencyRecord, *, expired: bool
    ) -> IdempotencyRecord:
        unpurged: list[str] = []

        def delete() -> Steps[None]:
            query = f"SELECT run_id, end_time FROM ns.runs WHERE run_id IN {parameters(run_ids)}"
            found = yield from select(f"{query} ORDER BY run_id {self._sql.for_update}", *run_ids)
            ended = [run_id for run_id, end_time in found if end_time]
            if len(ended) < len(found) and not expired:
                raise WrongStateError("the run was just retried: cancel it, or let it end, first")
            yield from _erase(ended, expired)
            if (yield from begin_purge(self._sql, ended)):
                unpurged.extend(ended)

        record = await once(self._sql, idempotency, delete())
        if unpurged:
            await self._purge(unpurged)
        return record

    async def collect(self, before: int) -> int | None:
        while rows := await self._sql.rows(UNPURGED_RUNS):
            await self._purge([run_id for (run_id,) in rows])
        while (expiry := await self._collector.first_expiry()) is not None and expiry <= before:
            if not await self._collect_some(before):
                break
        return expiry

    async def outdated_runs(self, limit: int) -> list[str]:
        return [run_id for (run_id,) in await self._sql.rows(OUTDATED_RUNS, limit)]

    async def write_ahead(self, append: Append) -> Append:
        return (await self.blobs.prepare([append]))[0]

    async def upgrade_runs(self, runs: Sequence[UpgradedRun]) -> None:
        await self._sql.transact(upgrade(runs))

    async def find_request(self, request_id: str) -> IdempotencyRecord | None:
        rows = await self._sql.rows(FIND_IDEMPOTENCY, request_id)
        return IdempotencyRecord(*rows[0]) if rows else None

    async def _purge(self, run_ids: Sequence[str]) -> None:
        await self._bulk.repeat_slowly(lambda: continue_purge(self._sql, run_ids), alone=True)

    async def _collect_some(self, before: int) -> bool:
        """Says whether collecting is allowed now."""
        await self._collector.collect_some(before)
        return True

    async def _page(self, where: str, *arguments: Any) -> Page:
        rows, more = await self._sql.page(f"{_ENTRIES} AND {where}", *arguments)
        entries = [
            LogEntry(run_id, first, last, bool(ends_run), body, name, decode(labels), position)
            for body, run_id, first, last, ends_run, name, labels, position in rows
        ]
        return Page(entries, more)


def _erase(run_ids: Sequence[str], expired: bool) -> Steps[None]:
    ids = parameters(run_ids)
    # The `+ 0` keeps the planner from walking the whole log backwards in search of the maximum.
    query = f"SELECT coalesce(max(position + 0), 0) FROM ns.log WHERE run_id IN {ids}"
    ((highest,),) = yield from select(query, *run_ids)
    for mark in ("highest", "highest_expired") if expired else ("highest",):
        yield from change(f"UPDATE ns.deletions SET {mark} = $1 WHERE {mark} < $1", highest)
    query = f"SELECT run_id, name, labels FROM ns.runs WHERE run_id IN {ids}"
    for run_id, name, labels in (yield from select(query, *run_ids)):
        if tags := tags_of(name, decode(labels)):
            query = (
                f"DELETE FROM ns.tags WHERE tag IN {parameters(tags)} AND run_id = ${len(tags) + 1}"
            )
            yield from change(query, *tags, run_id)
    for table in ("runs", "holders"):
        yield from change(f"DELETE FROM ns.{table} WHERE run_id IN {ids}", *run_ids)
    yield from change(f"DELETE FROM ns.idempotency WHERE subject IN {ids}", *run_ids)
