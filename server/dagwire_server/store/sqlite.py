"""The store on SQLite, in WAL mode, with every commit fsynced."""

import contextlib
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dagwire.v1.engine_pb2 import RUN_STATUS_COMPLETED
from dagwire_server.limits import PAGE_BYTES
from dagwire_server.store.interface import (
    Append,
    LogEntry,
    Outcome,
    Page,
    Receipt,
    RunFilter,
    RunRecord,
)
from dagwire_server.store.sqlite_file import open_exclusively
from dagwire_server.store.sqlite_thread import ConnectionThread
from dagwire_server.values import decode, encode

_SAVE_RUN = "INSERT OR REPLACE INTO runs VALUES"
_ADD_ENTRY = "INSERT INTO log VALUES"
_ADD_VALUE = "INSERT OR IGNORE INTO large_values VALUES"
_ADD_RECEIPT = "INSERT OR IGNORE INTO receipts VALUES"
_FIND_RECEIPT = "SELECT * FROM receipts WHERE request_id = ?"
_FIND_POSITION = "SELECT position FROM log WHERE run_id = ? AND last_sequence = ?"
_HEAD = "SELECT coalesce(max(position), 0) FROM log"
_ENTRIES = """
    SELECT run_id, first_sequence, last_sequence, ends_run, body, name, labels, position
    FROM log CROSS JOIN runs USING (run_id)
"""
_HAS_LABEL = "EXISTS (SELECT 1 FROM json_each(labels) WHERE key = ? AND value = ?)"
_ROWS_PER_STATEMENT = 64


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._resources = contextlib.ExitStack()
        writer, reader = self._resources.enter_context(open_exclusively(path))
        ((self._position,),) = writer.execute(_HEAD)
        self._writer = ConnectionThread(writer, "store-writer")
        self._reader = ConnectionThread(reader, "store-reader")

    async def append(self, appends: Sequence[Append], *, resend: bool) -> list[Outcome]:
        return await self._writer.run(lambda db: self._append(db, appends, resend))

    async def head(self) -> int:
        return int((await self._rows(_HEAD))[0][0])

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
        rows = await self._rows(
            f"SELECT * FROM runs WHERE {' AND '.join(test for test, _ in tests)}"
            " ORDER BY run_id DESC LIMIT ?",
            *(argument for _, arguments in tests for argument in arguments),
            limit,
        )
        return [RunRecord(row[0], row[1], decode(row[2]), *row[3:]) for row in rows]

    async def due_runs(self, time: int) -> list[str]:
        rows = await self._rows("SELECT run_id FROM runs WHERE wake_time <= ?", time)
        return [run_id for (run_id,) in rows]

    async def find_receipt(self, request_id: str) -> Receipt | None:
        rows = await self._rows(_FIND_RECEIPT, request_id)
        return Receipt(*rows[0]) if rows else None

    async def close(self) -> None:
        await self._reader.stop()
        await self._writer.stop()
        self._resources.close()

    async def _rows(self, query: str, *arguments: Any) -> list[Any]:
        return await self._reader.run(lambda db: db.execute(query, arguments).fetchall())

    async def _blob(self, source: str, *arguments: Any) -> bytes | None:
        rows = await self._rows(f"SELECT body FROM {source}", *arguments)
        return rows[0][0] if rows else None

    async def _page(self, where: str, *arguments: Any) -> Page:
        def read(db: sqlite3.Connection) -> Page:
            entries, size = [], 0
            with contextlib.closing(db.execute(f"{_ENTRIES} WHERE {where}", arguments)) as rows:
                for run_id, first, last, ends_run, body, name, labels, position in rows:
                    entries.append(
                        LogEntry(
                            run_id,
                            first,
                            last,
                            bool(ends_run),
                            body,
                            name,
                            decode(labels),
                            position,
                        )
                    )
                    size += len(body)
                    if size >= PAGE_BYTES:
                        break
            return Page(entries, more=size >= PAGE_BYTES)

        return await self._reader.run(read)

    def _append(
        self, db: sqlite3.Connection, appends: Sequence[Append], resend: bool
    ) -> list[Outcome]:
        with db:
            db.execute("BEGIN IMMEDIATE")
            outcomes = _claim_requests(db, appends)
            runs: list[tuple[Any, ...]] = []
            log: list[tuple[Any, ...]] = []
            for append, earlier in zip(appends, outcomes, strict=True):
                if earlier or (resend and _find_landed(db, append)):
                    continue
                run_id = append.run_id
                if record := append.record:
                    labels = encode(record.labels).decode()
                    times = record.start_time, record.end_time, record.wake_time
                    runs.append(
                        (run_id, record.name, labels, record.status, record.node_count, *times)
                    )
                if append.plan:
                    self._position += 1
                    log.append((self._position, run_id, 0, 0, False, append.plan))
                for entry in append.entries:
                    self._position = entry.position = self._position + 1
                    sequences = entry.first_sequence, entry.last_sequence
                    log.append((entry.position, run_id, *sequences, entry.ends_run, entry.events))
                if append.values:
                    _insert(db, _ADD_VALUE, [(run_id, *value) for value in append.values.items()])
            _insert(db, _SAVE_RUN, runs)
            _insert(db, _ADD_ENTRY, log)
        return outcomes


def _claim_requests(db: sqlite3.Connection, appends: Sequence[Append]) -> list[Outcome]:
    receipts = [receipt for append in appends for receipt in append.receipts]
    outcomes: list[Outcome] = [None] * len(appends)
    if _insert(db, _ADD_RECEIPT, receipts) < len(receipts):
        for index, append in enumerate(appends):
            if append.plan and append.receipts:
                (row,) = db.execute(_FIND_RECEIPT, (append.receipts[0].request_id,))
                if (holder := Receipt(*row)).run_id != append.run_id:
                    outcomes[index] = holder
    return outcomes


def _find_landed(db: sqlite3.Connection, append: Append) -> bool:
    for entry in append.entries:
        rows = db.execute(_FIND_POSITION, (append.run_id, entry.last_sequence)).fetchall()
        if not rows:
            return False
        ((entry.position,),) = rows
    return bool(append.entries)


def _insert(db: sqlite3.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> int:
    """Many rows per statement, since after each statement this thread must win back the GIL."""
    added = 0
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[start : start + _ROWS_PER_STATEMENT]
        placeholders = f"({'?,' * (len(some[0]) - 1)}?)"
        query = f"{statement} {','.join([placeholders] * len(some))}"
        added += db.execute(query, [field for row in some for field in row]).rowcount
    return added
