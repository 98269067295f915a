"""How runs are written to SQLite, and deleted from it. All of it runs on the writer's thread."""

import functools
import sqlite3
from collections.abc import Sequence
from typing import Any

from dagwire_server.store.interface import Append, Outcome, StoreError
from dagwire_server.store.sqlite_receipts import ADD_RECEIPT, find_receipt
from dagwire_server.values import encode

_SAVE_RUN = "INSERT OR REPLACE INTO runs VALUES"
_ADD_ENTRY = "INSERT INTO log VALUES"
_ADD_VALUE = "INSERT OR IGNORE INTO large_values VALUES"
_FIND_POSITION = "SELECT position FROM log WHERE run_id = ? AND last_sequence = ? AND body = ?"
_NOTE_DELETION = """
    UPDATE deletions SET highest = max(highest, ?1), highest_expired = max(highest_expired, ?1 * ?2)
"""
_RELEASE_KEYS = """
    DELETE FROM holders WHERE run_id = ? AND node_id NOT IN (SELECT value FROM json_each(?))
"""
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
                if append.approvals:
                    _change_inbox(db, append)
                if append.holding is not None:
                    db.execute(_RELEASE_KEYS, (run_id, encode([*append.holding]).decode()))
            _insert(db, _SAVE_RUN, runs)
            _insert(db, _ADD_ENTRY, log)
        return outcomes


def delete_runs(db: sqlite3.Connection, run_ids: Sequence[str], expired: bool) -> None:
    ids = f"({','.join('?' * len(run_ids))})"
    query = f"SELECT coalesce(max(position), 0) FROM log WHERE run_id IN {ids}"
    ((highest,),) = db.execute(query, run_ids)
    db.execute(_NOTE_DELETION, (highest, expired))
    for table in ("runs", "log", "large_values"):
        db.execute(f"DELETE FROM {table} WHERE run_id IN {ids}", run_ids)
    db.execute(f"DELETE FROM receipts WHERE subject IN {ids}", run_ids)


def _change_inbox(db: sqlite3.Connection, append: Append) -> None:
    for node_id, event in append.approvals.items():
        key = append.run_id, node_id
        for table in ("approvals", "approvers"):
            db.execute(f"DELETE FROM {table} WHERE run_id = ? AND node_id = ?", key)
        if event is not None:
            names = set(event.human_approval_request.approvers) or {""}
            _insert(db, "INSERT INTO approvals VALUES", [(*key, event.SerializeToString())])
            _insert(db, "INSERT INTO approvers VALUES", [(name, *key) for name in names])


def _claim_requests(db: sqlite3.Connection, appends: Sequence[Append]) -> list[Outcome]:
    receipts = [receipt for append in appends for receipt in append.receipts]
    outcomes: list[Outcome] = [None] * len(appends)
    if _insert(db, ADD_RECEIPT, receipts) < len(receipts):
        for index, append in enumerate(appends):
            if append.plan and append.receipts:
                holder = find_receipt(db, append.receipts[0].request_id)
                if holder and holder.subject != append.run_id:
                    outcomes[index] = holder
    return outcomes


def _find_landed(db: sqlite3.Connection, append: Append) -> bool:
    for entry in append.entries:
        rows = db.execute(
            _FIND_POSITION, (append.run_id, entry.last_sequence, entry.events)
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
    return f"{statement} {','.join(['(' + ','.join('?' * columns) + ')'] * rows)}"
