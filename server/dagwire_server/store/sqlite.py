"""The store on SQLite, in WAL mode, with every commit fsynced."""

import contextlib
import sqlite3
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from dagwire.v1.engine_pb2 import RUN_STATUS_COMPLETED
from dagwire.v1.events_pb2 import WorkflowEvent
from dagwire_server.limits import PAGE_BYTES
from dagwire_server.store.gates import Ticket, Verdict
from dagwire_server.store.interface import (
    Append,
    LogEntry,
    Outcome,
    Page,
    Receipt,
    RunFilter,
    RunRecord,
    run_id_prefix,
)
from dagwire_server.store.sqlite_file import open_exclusively
from dagwire_server.store.sqlite_gates import admit
from dagwire_server.store.sqlite_keyring import SqliteKeyring
from dagwire_server.store.sqlite_library import SqliteLibrary
from dagwire_server.store.sqlite_receipts import find_receipt, once
from dagwire_server.store.sqlite_thread import ConnectionThread
from dagwire_server.store.sqlite_writes import LogWriter, delete_runs
from dagwire_server.values import decode

_HEAD = "SELECT max(highest, coalesce((SELECT max(position) FROM log), 0)) FROM deletions"
_ENTRIES = """
    SELECT body, run_id, first_sequence, last_sequence, ends_run, name, labels, position
    FROM log CROSS JOIN runs USING (run_id)
"""
_HAS_LABEL = "EXISTS (SELECT 1 FROM json_each(labels) WHERE key = ? AND value = ?)"
_IN_RANGE = "(run_id, node_id) > (?1, ?2) AND run_id <= ?3"
_ANYONES = f"SELECT run_id, node_id FROM approvals WHERE {_IN_RANGE} AND ?4 = ''"
_SOMEONES = " UNION ".join(
    f"SELECT run_id, node_id FROM approvers INDEXED BY approvers_by_name"
    f" WHERE approver = {name} AND {_IN_RANGE}"
    for name in ("?4", "''")
)
_APPROVALS = """
    SELECT event, name FROM ({} ORDER BY run_id, node_id LIMIT ?5) AS page
    CROSS JOIN approvals USING (run_id, node_id) CROSS JOIN runs USING (run_id)
    ORDER BY page.run_id, page.node_id
"""
_ENDED_RUNS = """
    SELECT run_id FROM runs WHERE run_id > ? AND run_id < ? AND end_time BETWEEN 1 AND ?
    ORDER BY run_id LIMIT ?
"""
_AFTER_EVERY_ID = "~"


class SqliteStore:
    cluster = None

    def __init__(self, path: Path) -> None:
        self._resources = contextlib.ExitStack()
        writer, reader = self._resources.enter_context(open_exclusively(path))
        ((head,),) = writer.execute(_HEAD)
        self._log = LogWriter(head)
        self._writer = ConnectionThread(writer, "store-writer")
        self._reader = ConnectionThread(reader, "store-reader")
        self.library = SqliteLibrary(self._writer, self._reader)
        self.keyring = SqliteKeyring(self._writer, self._reader)

    async def append(self, appends: Sequence[Append], *, resend: bool) -> list[Outcome]:
        return await self._writer.run(lambda db: self._log.append(db, appends, resend))

    async def admit(self, tickets: Sequence[Ticket], now: int) -> list[Verdict]:
        return await self._writer.run(lambda db: admit(db, tickets, now))

    async def head(self) -> int:
        return int((await self._reader.rows(_HEAD))[0][0])

    async def horizon(self) -> int:
        return int((await self._reader.rows("SELECT highest_expired FROM deletions"))[0][0])

    async def read_plan(self, run_id: str) -> bytes | None:
        return await self._blob("log WHERE run_id = ? AND last_sequence = 0", run_id)

    async def read_run(self, run_id: str, after_sequence: int) -> Page:
        where = "log.run_id = ? AND last_sequence > ? ORDER BY last_sequence"
        return await self._page(where, run_id, after_sequence)

    async def read_all(self, after_position: int) -> Page:
        where = "position > ? AND last_sequence > 0 ORDER BY position"
        return await self._page(where, after_position)

    async def read_value(self, run_id: str, value_id: str) -> bytes | None:
        return await self._blob("large_values WHERE run_id = ? AND value_id = ?", run_id, value_id)

    async def read_record(self, run_id: str) -> RunRecord | None:
        rows = await self._reader.rows("SELECT * FROM runs WHERE run_id = ?", run_id)
        return _record(*rows[0]) if rows else None

    async def last_entry(self, run_id: str) -> LogEntry | None:
        page = await self._page("log.run_id = ? ORDER BY last_sequence DESC LIMIT 1", run_id)
        return page.entries[0] if page.entries else None

    async def list_runs(self, matching: RunFilter, before_id: str, limit: int) -> list[RunRecord]:
        tests: list[tuple[str, tuple[Any, ...]]] = [("TRUE", ())]
        if before_id:
            tests.append(("run_id < ?", (before_id,)))
        if matching.status:
            tests.append(("status = ?", (matching.status,)))
        if matching.status not in (0, RUN_STATUS_COMPLETED):
            # SQLite uses a partial index only if the query repeats the index's own test.
            tests.append((f"status != {RUN_STATUS_COMPLETED}", ()))
        if matching.name:
            tests.append(("name = ?", (matching.name,)))
        tests += [(_HAS_LABEL, label) for label in matching.labels.items()]
        rows = await self._reader.rows(
            f"SELECT * FROM runs WHERE {' AND '.join(test for test, _ in tests)}"
            " ORDER BY run_id DESC LIMIT ?",
            *(argument for _, arguments in tests for argument in arguments),
            limit,
        )
        return [_record(*row) for row in rows]

    async def due_runs(self, time: int, types: Collection[str]) -> list[str]:
        rows = await self._reader.rows("SELECT run_id FROM runs WHERE wake_time <= ?", time)
        return [run_id for (run_id,) in rows]

    async def list_approvals(
        self, run_id: str, approver: str, after: tuple[str, str], limit: int
    ) -> tuple[list[tuple[str, WorkflowEvent]], bool]:
        bounds = *max(after, (run_id, "")), run_id or _AFTER_EVERY_ID
        query = _APPROVALS.format(_SOMEONES if approver else _ANYONES)
        rows, full = await self._a_page_of(query, (*bounds, approver, limit + 1))
        found = [(name, WorkflowEvent.FromString(event)) for event, name in rows[:limit]]
        return found, full or len(rows) > limit

    async def ended_runs(self, before_time: int, after_id: str, limit: int) -> list[str]:
        bounds = after_id, run_id_prefix(before_time), before_time
        return [run_id for (run_id,) in await self._reader.rows(_ENDED_RUNS, *bounds, limit)]

    async def delete_runs(
        self, run_ids: Sequence[str], receipt: Receipt, *, expired: bool
    ) -> Receipt:
        return await self._writer.run(once(receipt, lambda db: delete_runs(db, run_ids, expired)))

    async def find_receipt(self, request_id: str) -> Receipt | None:
        return await self._reader.run(lambda db: find_receipt(db, request_id))

    async def close(self) -> None:
        await self._reader.stop()
        await self._writer.stop()
        self._resources.close()

    async def _blob(self, source: str, *arguments: Any) -> bytes | None:
        rows = await self._reader.rows(f"SELECT body FROM {source}", *arguments)
        return rows[0][0] if rows else None

    async def _page(self, where: str, *arguments: Any) -> Page:
        rows, more = await self._a_page_of(f"{_ENTRIES} WHERE {where}", arguments)
        entries = [
            LogEntry(run_id, first, last, bool(ends_run), body, name, decode(labels), position)
            for body, run_id, first, last, ends_run, name, labels, position in rows
        ]
        return Page(entries, more)

    async def _a_page_of(self, query: str, arguments: Sequence[Any]) -> tuple[list[Any], bool]:
        """Rows until their first columns fill a page, and whether they did."""

        def read(db: sqlite3.Connection) -> tuple[list[Any], bool]:
            found, size = [], 0
            with contextlib.closing(db.execute(query, arguments)) as rows:
                while size < PAGE_BYTES and (row := rows.fetchone()):
                    found.append(row)
                    size += len(row[0])
            return found, size >= PAGE_BYTES

        return await self._reader.run(read)


def _record(run_id: str, name: str, labels: str, *rest: Any) -> RunRecord:
    return RunRecord(run_id, name, decode(labels), *rest)
