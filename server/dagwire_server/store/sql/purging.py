"""Clears away what deleted runs have stored, a few MiB in each commit."""

from collections.abc import Sequence

from dagwire_server.base.limits import DELETIONS_PER_COMMIT, MIB
from dagwire_server.store.sql.blob_references import release_some
from dagwire_server.store.sql.dialect import Dialect, Steps, change, select
from dagwire_server.store.sql.rows import parameters

BYTES_PER_COMMIT = 4 * MIB
_ROWS_PER_COMMIT = 2000
_KEYS = {"large_values": "value_id", "log": "last_sequence", "checkpoints": "run_id"}
UNPURGED_RUNS = f"SELECT run_id FROM ns.deleted_runs ORDER BY run_id LIMIT {DELETIONS_PER_COMMIT}"


def begin_purge(sql: Dialect, run_ids: Sequence[str]) -> Steps[bool]:
    """Says whether more is left. If so, it notes the runs, so that a crash cannot forget them."""
    if more := (yield from _delete_some(sql, run_ids)):
        rows = ", ".join(f"(${number + 1})" for number in range(len(run_ids)))
        yield from change(f"INSERT INTO ns.deleted_runs (run_id) VALUES {rows}", *run_ids)
    return more


def continue_purge(sql: Dialect, run_ids: Sequence[str]) -> Steps[bool]:
    if not (more := (yield from _delete_some(sql, run_ids))):
        query = f"DELETE FROM ns.deleted_runs WHERE run_id IN {parameters(run_ids)}"
        yield from change(query, *run_ids)
    return more


def _delete_some(sql: Dialect, run_ids: Sequence[str]) -> Steps[bool]:
    room = BYTES_PER_COMMIT
    for table, key in _KEYS.items():
        # Both databases know a body's length without reading it.
        query = f"""
            SELECT run_id, {key}, length(body) FROM ns.{table}
            WHERE run_id IN {parameters(run_ids)} ORDER BY run_id, {key} LIMIT {_ROWS_PER_COMMIT}
        """
        rows = yield from select(query, *run_ids)
        last_keys = {}
        for run_id, last_key, size in rows:
            last_keys[run_id] = last_key
            if (room := room - size) <= 0:
                break
        if last_keys:
            last, whole = last_keys.popitem(), [*last_keys]
            yield from change(f"DELETE FROM ns.{table} WHERE run_id IN {parameters(whole)}", *whole)
            yield from change(f"DELETE FROM ns.{table} WHERE run_id = $1 AND {key} <= $2", *last)
        if room <= 0 or len(rows) == _ROWS_PER_COMMIT:
            return True
    return (yield from release_some(sql, run_ids))
