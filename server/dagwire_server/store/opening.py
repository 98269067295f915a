"""From the operator's `--store` to a database."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from dagwire_server.base.errors import StartupError
from dagwire_server.store.blobs.locations import check_writable, parse_location
from dagwire_server.store.database import Database, DatabaseWithBlobs
from dagwire_server.store.sqlite.database import SqliteDatabase
from dagwire_server.store.sqlite.file import files_of, namespaces_folder

_URL_PASSWORD = re.compile(r"://[^/:]*:([^/]+)@|[?&](?:ssl)?password=([^&]+)")
_MEANT_AS_ADDRESS = re.compile(r"[A-Za-z0-9]{2}:/|(?:^|\s)(?:host|dbname|user|password) *=")
_SHORTEST_MASKED_PASSWORD = 8


async def open_database(location: str, blobs: str = "") -> Database:
    """`blobs` is the operator's `--blobs`. Raises StartupError."""
    if root := parse_location(blobs):
        await check_writable(root)
    return DatabaseWithBlobs(await _open(location), root)


async def _open(location: str) -> Database:
    if is_postgres_url(location):
        from dagwire_server.store.postgres.database import PostgresDatabase

        return await PostgresDatabase.open(location, without_password(location))
    check_is_path(location)
    return SqliteDatabase(Path(location))


def check_is_path(location: str) -> None:
    """A mistyped address must not become a file's name, or be repeated: it may hold a password."""
    if _MEANT_AS_ADDRESS.search(location):
        raise StartupError(
            "the store must be the path of a SQLite file or, for a server, a postgresql:// URL"
        )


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


def store_passwords(location: str) -> set[str]:
    """The texts that would give the database's password away."""
    if "://" not in location:
        return set()
    written = {in_place or in_query for in_place, in_query in _URL_PASSWORD.findall(location)}
    passwords = {*written, *map(unquote, written), os.environ.get("PGPASSWORD", "")} - {""}
    return {
        form
        for password in passwords
        for form in (password, f":{password}@", f"password={password}")
        # Alone, a short one would match ordinary text.
        if form != password or len(password) >= _SHORTEST_MASKED_PASSWORD
    }


def variables_holding(passwords: set[str]) -> set[str]:
    """Such as the DATABASE_URL or POSTGRES_PASSWORD from which the store's URL was made."""
    return {
        name
        for name, value in os.environ.items()
        if f":{value}@" in passwords
        or any(text in value for text in passwords if text.startswith((":", "password=")))
    }
