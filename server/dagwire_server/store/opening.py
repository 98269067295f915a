"""From the operator's `--store` to a database."""

import re
from pathlib import Path

from dagwire_server.errors import StartupError
from dagwire_server.store.database import Database
from dagwire_server.store.sqlite.database import SqliteDatabase
from dagwire_server.store.sqlite.file import files_of, namespaces_folder


async def open_database(location: str) -> Database:
    """Raises StartupError."""
    if is_postgres_url(location):
        from dagwire_server.store.postgres.database import PostgresDatabase

        return await PostgresDatabase.open(location, without_password(location))
    if re.match(r"[a-z][a-z0-9+]+:/", location):
        raise StartupError("the store must be the path of a SQLite file, or a postgresql:// URL")
    return SqliteDatabase(Path(location))


def is_postgres_url(location: str) -> bool:
    return location.startswith(("postgresql://", "postgres://"))


def files_of_store(location: str) -> list[Path]:
    """Every file and folder that it may consist of."""
    if is_postgres_url(location):
        return []
    return [*files_of(Path(location)), namespaces_folder(Path(location))]


def without_password(location: str) -> str:
    """A password may stand before the host or in the query, and be badly escaped in either."""
    scheme, separator, rest = location.partition("://")
    if not separator:
        return location
    rest = re.sub(r"\?\w+=.*", "", rest, flags=re.DOTALL)
    return f"{scheme}://{rest.rpartition('@')[2]}"
