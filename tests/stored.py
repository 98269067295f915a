"""Reads a store of either kind straight from its tables. It shares no code with the engine."""

import contextlib
import json
import sqlite3
from pathlib import Path

from dagwire.v1.events_pb2 import EventBatch
from tests import postgres

_LOG = "SELECT run_id, last_sequence, body FROM {} ORDER BY position"


def query(store, sql, *arguments):
    """On the default namespace, with `?` for each argument."""
    if isinstance(store, Path):
        with contextlib.closing(sqlite3.connect(store)) as db, db:
            return db.execute(sql, arguments).fetchall()
    for number in range(len(arguments)):
        sql = sql.replace("?", f"${number + 1}", 1)
    return postgres.query(store, sql, *arguments)


def everything(store):
    """All that a store holds, as bytes to search."""
    if isinstance(store, Path):
        return b"".join(path.read_bytes() for path in store.parent.glob(f"{store.name}*"))
    tables = query(store, "SELECT tablename FROM pg_tables WHERE schemaname = 'dagwire_default'")
    values = (v for (table,) in tables for row in query(store, f"TABLE {table}") for v in row)
    return b"".join(v if isinstance(v, bytes) else str(v).encode() for v in values)


def stored_runs(store):
    """Each run's graph and events, by id, of every namespace."""
    runs = {}
    for log in _logs(store):
        for run_id, sequence, body in log:
            if sequence == 0:
                runs[run_id] = json.loads(body)["graph"], []
            else:
                runs[run_id][1].extend(EventBatch.FromString(body).events)
    return runs


def _logs(store):
    if isinstance(store, Path):
        files = [store, *Path(f"{store}.namespaces").glob("*.db")]
        return [query(file, _LOG.format("log")) for file in files]
    schemas = query(store, "SELECT schemaname FROM pg_tables WHERE tablename = 'log'")
    return [query(store, _LOG.format(f"{schema}.log")) for (schema,) in schemas]
