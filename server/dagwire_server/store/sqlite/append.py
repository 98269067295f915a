"""How runs are written to SQLite. All of it runs on the writer's thread."""

import functools
import sqlite3
from collections.abc import Sequence
from typing import Any

from dagwire_server.store.errors import StoreError
from dagwire_server.store.idempotency import IdempotencyRecord
from dagwire_server.store.log import RUN_FORMAT, Append, Outcome
from dagwire_server.store.sql.blob_references import insert_references
from dagwire_server.store.sql.idempotency import FIND_IDEMPOTENCY
from dagwire_server.store.sql.rows import (
    FIND_POSITION,
    LOG_COLUMNS,
    RUN_COLUMNS,
    WAIT_TABLES,
    run_row,
    tag_rows,
    wait_rows,
)
from dagwire_server.store.sqlite.dialect import translate

# `{}` stands for the rows. A run that is saved again keeps its format.
_SAVE_RUN = f"""
    INSERT INTO runs ({RUN_COLUMNS}, format) VALUES {{}} ON CONFLICT (run_id) DO UPDATE SET
    {", ".join(f"{column} = excluded.{column}" for column in RUN_COLUMNS.split(", ")[1:])}
"""
_ADD_ENTRY = f"INSERT INTO log ({LOG_COLUMNS}) VALUES {{}}"
_ADD_TAG = "INSERT INTO tags (tag, run_id) VALUES {}"
_ADD_VALUE = "INSERT OR IGNORE INTO large_values (run_id, value_id, body) VALUES {}"
_ADD_IDEMPOTENCY = "INSERT OR IGNORE INTO idempotency (request_id, fingerprint, subject) VALUES {}"
_ADD_REFERENCES = "WITH named (owner, blob_id, value_id) AS (VALUES {})" + translate(
    insert_references("IN (SELECT blob_id FROM named)")
)
_SAVE_CHECKPOINT = "INSERT OR REPLACE INTO checkpoints (run_id, body) VALUES (?, ?)"
_RELEASE = "DELETE FROM holders WHERE run_id = ? AND node_id = ?"
_ROWS_PER_STATEMENT = 64


class LogWriter:
    def __init__(self, head: int) -> None:
        self._position = head

    def append(
        self, db: sqlite3.Connection, appends: Sequence[Append], resend: bool
    ) -> list[Outcome]:
        try:
            return self._commit(db, appends, resend)
        except (sqlite3.DataError, sqlite3.IntegrityError) as error:
            if len(appends) == 1:
                return [StoreError(str(error))]
            return [self.append(db, [append], resend)[0] for append in appends]

    def _commit(
        self, db: sqlite3.Connection, appends: Sequence[Append], resend: bool
    ) -> list[Outcome]:
        with db:
            db.execute("BEGIN IMMEDIATE")
            outcomes = _claim_requests(db, appends)
            runs: list[tuple[Any, ...]] = []
            log: list[tuple[Any, ...]] = []
            tags: list[tuple[Any, ...]] = []
            for append, earlier in zip(appends, outcomes, strict=True):
                if earlier or (resend and _find_landed(db, append)):
                    continue
                run_id = append.run_id
                if append.record:
                    runs.append((*run_row(append.record), RUN_FORMAT))
                if append.plan:
                    self._position += 1
                    log.append((self._position, run_id, 0, 0, False, append.plan))
                    tags += tag_rows(append)
                for entry in append.entries:
                    self._position = entry.position = self._position + 1
                    sequences = entry.first_sequence, entry.last_sequence
                    log.append((entry.position, run_id, *sequences, entry.ends_run, entry.events))
                if append.values:
                    _insert(db, _ADD_VALUE, [(run_id, *value) for value in append.values.items()])
                if append.blobs:
                    _insert(db, _ADD_REFERENCES, [(run_id, *each) for each in append.blobs.items()])
                if append.checkpoint:
                    db.execute(_SAVE_CHECKPOINT, (run_id, append.checkpoint))
                if append.waits:
                    _change_waits(db, append)
                if append.releasing:
                    db.executemany(_RELEASE, [(run_id, node_id) for node_id in append.releasing])
            _insert(db, _SAVE_RUN, runs)
            _insert(db, _ADD_ENTRY, log)
            _insert(db, _ADD_TAG, tags)
        return outcomes


def _change_waits(db: sqlite3.Connection, append: Append) -> None:
    keys = [(append.run_id, node_id) for node_id in append.waits]
    for table, rows in wait_rows(append.run_id, append.waits).items():
        db.executemany(f"DELETE FROM {table} WHERE run_id = ? AND node_id = ?", keys)
        _insert(db, f"INSERT INTO {table} ({WAIT_TABLES[table]}) VALUES {{}}", rows)


def _claim_requests(db: sqlite3.Connection, appends: Sequence[Append]) -> list[Outcome]:
    idempotency = [record for append in appends for record in append.idempotency]
    outcomes: list[Outcome] = [None] * len(appends)
    if _insert(db, _ADD_IDEMPOTENCY, idempotency) < len(idempotency):
        for index, append in enumerate(appends):
            if append.plan and append.idempotency:
                request_id = append.idempotency[0].request_id
                holder = IdempotencyRecord(
                    *db.execute(translate(FIND_IDEMPOTENCY), (request_id,)).fetchall()[0]
                )
                if holder.subject != append.run_id:
                    outcomes[index] = holder
    return outcomes


def _find_landed(db: sqlite3.Connection, append: Append) -> bool:
    for entry in append.entries:
        rows = db.execute(
            translate(FIND_POSITION), (append.run_id, entry.last_sequence, entry.events)
        ).fetchall()
        if not rows:
            return False
        ((entry.position,),) = rows
    return bool(append.entries)


def _insert(db: sqlite3.Connection, statement: str, rows: Sequence[tuple[Any, ...]]) -> int:
    """Many rows per statement, since after each statement this thread must win back the GIL."""
    added = 0
    for start in range(0, len(rows), _ROWS_PER_STATEMENT):
        some = rows[start : start + _ROWS_PER_STATEMENT]
        query = _with_placeholders(statement, len(some), len(some[0]))
        added += db.execute(query, sum(some, ())).rowcount
    return added


@functools.cache
def _with_placeholders(statement: str, rows: int, columns: int) -> str:
    return statement.format(",".join([f"({','.join('?' * columns)})"] * rows))
