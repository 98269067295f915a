"""Commands that work on a store itself, with no server."""

import os
from pathlib import Path
from typing import Annotated

import typer

from dagwire.local import data_folder
from dagwire_cli import terminal
from dagwire_cli.exits import UsageError
from dagwire_cli.options import setting

Store = Annotated[Path | None, setting("store", "FILE", "The SQLite file that holds the runs.")]


def backup(
    *,
    destination: Annotated[Path, typer.Argument(metavar="DESTINATION", help="The file to write.")],
    store: Store = None,
) -> None:
    """Copy a store consistently, even while a server is using it."""
    from dagwire_server.store.sqlite_file import back_up

    if store is None and os.environ.get("DAGWIRE_SERVER"):
        raise UsageError("backup copies a file, not the server in DAGWIRE_SERVER: give its --store")
    store = store or default_store()
    back_up(store, destination)
    terminal.write_lines([f"copied {store} to {destination}"])


def default_store() -> Path:
    return data_folder() / "store.db"
