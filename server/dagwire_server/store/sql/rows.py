"""How runs, and the parts of an append, are laid out in rows."""

import hashlib
from collections.abc import Mapping, Sized
from typing import Any

import msgspec

from dagwire.v1.events_pb2 import WAIT_KIND_PERSON, WorkflowEvent
from dagwire_server.base.values import decode, encode
from dagwire_server.store.log import Append, RunRecord
from dagwire_server.store.sql.dialect import Row

RUN_COLUMNS = "run_id, name, labels, status, node_count, start_time, end_time, wake_time"
LOG_COLUMNS = "position, run_id, first_sequence, last_sequence, ends_run, body"
WAIT_TABLES = {
    "waits": "run_id, node_id, kind, key, due, event",
    "approvers": "approver, run_id, node_id",
}
"""The columns of the tables that `wait_rows` fills."""
FIND_POSITION = "SELECT position FROM ns.log WHERE run_id = $1 AND last_sequence = $2 AND body = $3"


def run_row(record: RunRecord) -> Row:
    labels, times = _labels_text(record.labels), (record.start_time, record.end_time)
    counts = record.status, record.node_count
    return record.run_id, record.name, labels, *counts, *times, record.wake_time


def run_record(run_id: str, name: str, labels: str, *rest: Any) -> RunRecord:
    return RunRecord(run_id, name, decode(labels), *rest)


def label_line(key: str, value: str) -> str:
    """What the `labels` column contains if, and only if, the run has this label."""
    return _labels_text({key: value}).removeprefix("{").removesuffix("\n}")


def tags_of(name: str, labels: Mapping[str, str]) -> list[int]:
    """Hashes by which runs are found. Since two may be equal, they only narrow a search."""
    texts = [*map(encode, labels.items()), *([encode(name)] if name else ())]
    return [*{int.from_bytes(hashlib.sha256(text).digest()[:8], signed=True) for text in texts}]


def tag_rows(append: Append) -> list[Row]:
    if not (append.plan and (record := append.record) and (record.name or record.labels)):
        return []
    return [(tag, record.run_id) for tag in tags_of(record.name, record.labels)]


def wait_rows(run_id: str, waits: Mapping[str, WorkflowEvent | None]) -> dict[str, list[Row]]:
    """The rows of the open waits, for each of WAIT_TABLES."""
    rows: dict[str, list[Row]] = {table: [] for table in WAIT_TABLES}
    for node_id, event in waits.items():
        if event is None:
            continue
        kind = event.wait.kind
        wait = kind, event.wait.key, event.wait.due_unix_micros
        rows["waits"].append((run_id, node_id, *wait, event.SerializeToString()))
        if kind == WAIT_KIND_PERSON:
            names = set(event.human_approval_request.approvers) or {""}
            rows["approvers"] += [(name, run_id, node_id) for name in names]
    return rows


def parameters(items: Sized) -> str:
    """`($1, $2, ...)`, with one for each item."""
    return f"({', '.join(f'${n + 1}' for n in range(len(items))) or 'NULL'})"


def _labels_text(labels: Mapping[str, str]) -> str:
    """A line for each, to be searched as text: neither database's JSON functions can take NUL."""
    return msgspec.json.format(encode(labels), indent=1).decode() if labels else "{}"
