"""Moves a SQLite store into PostgreSQL, in one transaction."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dagwire_server.base.errors import StartupError
from dagwire_server.store.database import DEFAULT_NAMESPACE
from dagwire_server.store.errors import StoreError
from dagwire_server.store.opening import is_postgres_url, without_password
from dagwire_server.store.postgres.connection import Connection, Endpoint
from dagwire_server.store.postgres.database import while_opening
from dagwire_server.store.postgres.pool import as_store_errors
from dagwire_server.store.postgres.schemas import check_server, is_served, prepare_schema, schema_of
from dagwire_server.store.postgres.text import escape
from dagwire_server.store.sqlite.file import mark_as_moved, namespace_files, open_exclusively

_SETTINGS = {"synchronous_commit": "on", "statement_timeout": "0"}
_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
_FLAGS = {"ends_run", "allow_overlap"}
"""Integers in SQLite, and booleans in PostgreSQL."""
_SCHEMAS = """
    SELECT quote_ident(schemaname) FROM pg_tables
    WHERE starts_with(schemaname, 'dagwire_') AND tablename = 'format'
"""


async def move_store(path: Path, url: str) -> dict[str, int]:
    """Gives each namespace's number of runs. It retires the file. Raises StartupError."""
    if not is_postgres_url(url):
        raise StartupError("the destination must be a postgresql:// URL")
    name = without_password(url)
    async with contextlib.AsyncExitStack() as stack:
        sources = {
            namespace: stack.enter_context(open_exclusively(file, to_move=True))[0]
            for namespace, file in namespace_files(path).items()
        }
        for (namespace,) in sources[DEFAULT_NAMESPACE].execute("SELECT name FROM namespaces"):
            if namespace not in sources:
                raise StartupError(f"the namespace {namespace} has no file in {path}.namespaces")
        with while_opening(url, name), as_store_errors():
            target = await Endpoint(url).connect(_SETTINGS)
        stack.callback(target.terminate)
        check_server(target, name)
        try:
            with as_store_errors():
                return await _move(sources, target, name)
        except (StoreError, sqlite3.Error, TypeError, OverflowError) as error:
            raise StartupError(f"cannot move {path} to {name}: {error}") from None


async def _move(
    sources: dict[str, sqlite3.Connection], target: Connection, name: str
) -> dict[str, int]:
    tables = [table for (table,) in sources[DEFAULT_NAMESPACE].execute(_TABLES)]
    await target.begin()
    for namespace in sources:
        await prepare_schema(target, schema_of(namespace), name)
    for (schema,) in await target.fetch(_SCHEMAS):
        await _check_unused(target, schema, tables, name)
    runs = {}
    for namespace, source in sources.items():
        schema = schema_of(namespace)
        await target.execute(f"DELETE FROM {schema}.deletions")
        for table in tables:
            rows = source.execute(f"SELECT * FROM {table}")
            columns = [column for column, *_ in rows.description]
            await target.copy_records_to_table(
                table, schema_name=schema, columns=columns, records=_converted(rows, columns)
            )
        ((runs[namespace],),) = source.execute("SELECT count(*) FROM runs")
    # Before the commit, so that no crash leaves two stores that can be served. If the commit is
    # lost, the marked file can be moved again.
    for source in sources.values():
        mark_as_moved(source)
    await target.execute("COMMIT")
    return runs


async def _check_unused(target: Connection, schema: str, tables: list[str], name: str) -> None:
    if await is_served(target):
        raise StartupError(f"a server is using {name}: stop it first")
    filled = [f"EXISTS (TABLE {schema}.{table})" for table in tables if table != "deletions"]
    is_used = f"SELECT highest > 0 OR {' OR '.join(filled)} FROM {schema}.deletions"
    if await target.fetchval(is_used):
        raise StartupError(f"{name} is not empty: its schema {schema} already holds a store")


def _converted(rows: sqlite3.Cursor, columns: list[str]) -> Iterator[list[Any]]:
    for row in rows:
        yield [
            bool(value) if column in _FLAGS else escape(value)
            for column, value in zip(columns, row, strict=True)
        ]
