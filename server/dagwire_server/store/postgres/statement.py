"""A group of appends as one statement, so that a replica that freezes holds no lock.

Each kind of row is sent as arrays, one for each column. Locks are taken in one order: the lease,
the runs, and the request ids. Positions are taken last, since readers wait from then on.
"""

import functools
import itertools
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from dagwire.v1.engine_pb2 import RUN_STATUS_UNSPECIFIED
from dagwire_server.base.values import encode
from dagwire_server.store.log import RUN_FORMAT, Append, RunRecord
from dagwire_server.store.postgres.positions import TAKE_BLOCK
from dagwire_server.store.sql.blob_references import insert_references
from dagwire_server.store.sql.dialect import Row
from dagwire_server.store.sql.rows import (
    LOG_COLUMNS,
    RUN_COLUMNS,
    WAIT_TABLES,
    run_row,
    tag_rows,
    wait_rows,
)

_INPUTS = {
    "requests": "run_id text, makes_run bool, request_id text, fingerprint bytea, subject text",
    "entries": "place int8, run_id text, first int8, last int8, ends_run bool, body bytea",
    "records": "run_id text, name text, labels text, status int8, node_count int8, "
    "start_time int8, end_time int8, wake_time int8, owner int8, format int8, types text",
    "tagged": "tag int8, run_id text",
    "large": "run_id text, value_id text, body bytea",
    "named": "run_id text, blob_id text, value_id text",
    "snapshots": "run_id text, body bytea",
    "changed_waits": "run_id text, node_id text",
    "new_waits": "run_id text, node_id text, kind int8, key text, due int8, event bytea",
    "new_approvers": "approver text, run_id text, node_id text",
    "releasing": "run_id text, node_id text",
}
# `IS TRUE` makes it a look-up in a hash table. As a join it would be a loop within a loop.
_LANDS = "(run_id IN (TABLE accepted)) IS TRUE"

_LEASE = "lease AS (SELECT FROM ns.leases WHERE replica = $1 AND fence = $2 FOR KEY SHARE)"
_PERMITTED = """
    SELECT run_id FROM (
        SELECT run_id FROM ns.runs WHERE run_id = ANY($3) AND owner = $1 AND EXISTS (TABLE lease)
        ORDER BY run_id FOR NO KEY UPDATE
    ) AS owned
    UNION ALL SELECT unnest($4::text[]) FROM lease
"""
_CLAIM = f"""
    permitted AS ({_PERMITTED}),
    claimed AS (
        INSERT INTO ns.idempotency (request_id, fingerprint, subject)
        SELECT DISTINCT ON (request_id) request_id, fingerprint, subject FROM requests
        WHERE (run_id IN (TABLE permitted)) IS TRUE ORDER BY request_id, ordinality
        ON CONFLICT (request_id) DO UPDATE SET subject = idempotency.subject
        RETURNING request_id, fingerprint, subject
    ),
    beaten AS (
        SELECT run_id, request_id FROM requests
        WHERE makes_run AND (request_id, run_id) NOT IN (SELECT request_id, subject FROM claimed)
    ),
    accepted AS (SELECT run_id FROM permitted WHERE run_id NOT IN (SELECT run_id FROM beaten))
"""
_WINNERS = """ARRAY(
    SELECT (request_id, fingerprint, subject) FROM claimed
    WHERE (request_id IN (SELECT request_id FROM beaten)) IS TRUE)
"""
_LOG = f"""
    landing AS (SELECT * FROM entries WHERE {_LANDS}),
    {TAKE_BLOCK},
    logged AS (
        INSERT INTO ns.log ({LOG_COLUMNS})
        SELECT (TABLE block) + place, run_id, first, last, ends_run, body FROM landing
    )
"""
# A row with no status stands for an append that leaves the record as it is.
_SET_RECORD = ", ".join(
    f"{column} = CASE excluded.status WHEN 0 THEN runs.{column} ELSE excluded.{column} END"
    for column in RUN_COLUMNS.split(", ")[1:]
)
_DELETE_WAITS = f"""
    DELETE FROM ns.{{0}} WHERE ctid = ANY(ARRAY(
        SELECT unnest(ARRAY(
            SELECT ctid FROM ns.{{0}} WHERE run_id = wait.run_id AND node_id = wait.node_id))
        FROM changed_waits AS wait WHERE {_LANDS}))
"""


def _insert(table: str, columns: str, source: str) -> str:
    return f"INSERT INTO ns.{table} ({columns}) SELECT {columns} FROM {source} WHERE {_LANDS}"


_WRITES = {
    "records": [
        f"""{_insert("runs", f"{RUN_COLUMNS}, owner, format, types", "records")}
        ON CONFLICT (run_id) DO UPDATE SET {_SET_RECORD},
            owner = excluded.owner, types = coalesce(excluded.types, runs.types)"""
    ],
    "tagged": [_insert("tags", "tag, run_id", "tagged")],
    "large": [
        f"{_insert('large_values', 'run_id, value_id, body', 'large')} ON CONFLICT DO NOTHING"
    ],
    "named": [
        insert_references(
            "= ANY(ARRAY(SELECT blob_id FROM named))", "FOR SHARE", owner="run_id", where=_LANDS
        )
    ],
    "snapshots": [
        f"""{_insert("checkpoints", "run_id, body", "snapshots")}
        ON CONFLICT (run_id) DO UPDATE SET body = excluded.body"""
    ],
    "changed_waits": [_DELETE_WAITS.format(table) for table in WAIT_TABLES],
    **{
        f"new_{table}": [_insert(table, columns, f"new_{table}")]
        for table, columns in WAIT_TABLES.items()
    },
    "releasing": [
        f"""DELETE FROM ns.holders WHERE ctid = ANY(ARRAY(
            SELECT (SELECT ctid FROM ns.holders WHERE run_id = releasing.run_id
                AND hashtextextended(node_id, 0) = hashtextextended(releasing.node_id, 0))
            FROM releasing WHERE {_LANDS}))"""
    ],
}
# A short answer is sent whole whether or not the replica is reading.
_REPORT = f"""
    SELECT EXISTS (TABLE lease), (TABLE block),
        ARRAY(SELECT run_id FROM unnest($3 || $4) AS run_id WHERE NOT {_LANDS})
"""


def type_lines(types: Collection[str]) -> list[str]:
    return [encode(name).decode() for name in types]


class AppendStatement:
    """Its one row has: whether the lease holds, the position from which `places` count, the runs
    that it refused, and the records that already held their request ids. The statement has only the
    parts that these appends need.
    """

    def __init__(self, appends: Sequence[Append], replica: int, fence: int) -> None:
        self.places: list[int] = []
        """Of each append's first entry."""
        self._rows: defaultdict[str, list[Row]] = defaultdict(list)
        for append in appends:
            self._add_log(append)
            self._add_state(append, replica)
        used = tuple(name for name in _INPUTS if name == "entries" or self._rows[name])
        self.text = _text(used)
        old = [append.run_id for append in appends if not append.plan]
        new = [append.run_id for append in appends if append.plan]
        self.arguments: list[Any] = [replica, fence, old, new]
        for name in used:
            columns = [*zip(*self._rows[name], strict=True)]
            self.arguments += columns or [()] * len(_INPUTS[name].split(","))

    def _add_log(self, append: Append) -> None:
        run_id, log = append.run_id, self._rows["entries"]
        for index, record in enumerate(append.idempotency):
            self._rows["requests"].append((run_id, bool(append.plan) and not index, *record))
        if append.plan:
            log.append((len(log) + 1, run_id, 0, 0, False, append.plan))
            self._rows["tagged"] += tag_rows(append)
        self.places.append(len(log) + 1)
        for entry in append.entries:
            sequences = entry.first_sequence, entry.last_sequence
            log.append((len(log) + 1, run_id, *sequences, entry.ends_run, entry.events))
        self._rows["large"] += [(run_id, *value) for value in append.values.items()]
        self._rows["named"] += [(run_id, *blob) for blob in append.blobs.items()]
        if append.checkpoint:
            self._rows["snapshots"].append((run_id, append.checkpoint))

    def _add_state(self, append: Append, replica: int) -> None:
        run_id, rows = append.run_id, self._rows
        if append.record or append.types is not None or append.hands_over:
            record = append.record or RunRecord(run_id, "", {}, RUN_STATUS_UNSPECIFIED, 0, 0, 0, 0)
            types = None if append.types is None else "\n".join(type_lines(append.types))
            owner = 0 if append.hands_over else replica
            rows["records"].append((*run_row(record), owner, RUN_FORMAT, types))
        if append.waits:
            rows["changed_waits"] += [(run_id, node_id) for node_id in append.waits]
            for table, added in wait_rows(run_id, append.waits).items():
                rows[f"new_{table}"] += added
        rows["releasing"] += [(run_id, node_id) for node_id in append.releasing]


@functools.cache
def _text(used: tuple[str, ...]) -> str:
    numbers, inputs = itertools.count(5), []
    for name in used:
        columns = [column.split() for column in _INPUTS[name].split(",")]
        arrays = ", ".join(f"${next(numbers)}::{kind}[]" for _, kind in columns)
        names = ", ".join(column for column, _ in columns)
        inputs.append(f"{name} ({names}) AS (SELECT * FROM unnest({arrays}) WITH ORDINALITY)")
    writes = [write for name in used for write in _WRITES.get(name, ())]
    steps = [f"write_{number} AS ({write})" for number, write in enumerate(writes)]
    decide, winners = (
        (_CLAIM, _WINNERS) if "requests" in used else (f"accepted AS ({_PERMITTED})", "NULL")
    )
    return f"WITH {', '.join([*inputs, _LEASE, decide, _LOG, *steps])} {_REPORT}, {winners}"
