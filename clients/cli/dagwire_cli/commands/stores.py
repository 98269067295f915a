"""Commands that work on a store itself, with no server."""

import os
from pathlib import Path
from typing import Annotated

import typer

from dagwire.local import data_folder
from dagwire_cli import terminal
from dagwire_cli.exits import UsageError
from dagwire_cli.options import setting

Store = Annotated[str | None, setting("store", "FILE", "The SQLite file that holds the runs.")]


def backup(
    *,
    destination: Annotated[Path, typer.Argument(metavar="DESTINATION", help="The file to write.")],
    store: Store = None,
    blobs: Annotated[
        str, setting("blobs", "FOLDER|URL", "Where its blobs are, if they have been moved.")
    ] = "",
) -> None:
    """Copy a SQLite store and its blobs consistently, even while a server is using it."""
    from dagwire_server.store.sqlite.backup import back_up

    file = _file(store, "backup", for_postgres="back up a PostgreSQL store with pg_dump")
    back_up(file, destination, blobs)
    terminal.write_lines([f"copied {file} to {destination}"])


def migrate(
    *,
    url: Annotated[
        str, typer.Argument(metavar="URL", help="postgresql://... of an empty database.")
    ],
    store: Store = None,
) -> None:
    """Move a SQLite store into PostgreSQL, whole. Stop its server first."""
    import asyncio

    from dagwire_server.store.moving import move_store
    from dagwire_server.store.opening import without_password

    file = _file(store, "migrate", for_postgres="--store must name the SQLite file to move")
    runs = asyncio.run(move_store(file, url))
    counts = [f"  {namespace}: {count:,}" for namespace, count in runs.items()]
    terminal.write_lines([f"copied {file} to {without_password(url)}; runs by namespace:", *counts])


def default_store() -> Path:
    return data_folder() / "store.db"


def _file(store: str | None, command: str, *, for_postgres: str) -> Path:
    from dagwire_server.store.opening import is_postgres_url

    if store and is_postgres_url(store):
        raise UsageError(for_postgres)
    if not store and os.environ.get("DAGWIRE_SERVER"):
        raise UsageError(
            f"{command} copies a file, not the server in DAGWIRE_SERVER: give its --store"
        )
    return Path(store) if store else default_store()
