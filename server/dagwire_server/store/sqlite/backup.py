"""Copies a store while a server goes on writing to it."""

import contextlib
import os
import sqlite3
import tempfile
from pathlib import Path

from dagwire_server.base.errors import StartupError
from dagwire_server.store.sqlite.file import (
    APPLICATION_ID,
    cause_of,
    files_of,
    namespace_files,
    namespaces_folder,
)


def back_up(store: Path, destination: Path) -> None:
    """Each namespace is copied as it is at one moment."""
    files = namespace_files(store)
    folder = namespaces_folder(destination)
    if any(map(os.path.lexists, [*files_of(destination)[:3], folder])):
        raise StartupError(
            f"{destination} already exists, or the journal or namespaces of such a file do"
        )
    try:
        # Private from the start, and whole before it has its name.
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            drafts = Path(scratch, "namespaces")
            drafts.mkdir(mode=0o700)
            main, *others = files.values()
            _copy(main, Path(scratch, "main"))
            for other in others:
                _copy(other, drafts / other.name)
            if others:
                _sync(drafts)
                drafts.rename(folder)
            Path(scratch, "main").rename(destination)
        _sync(destination.parent)
    except (OSError, sqlite3.Error) as error:
        raise StartupError(f"cannot copy {store} to {destination}: {cause_of(error)}") from None


def _copy(source: Path, draft: Path) -> None:
    with contextlib.closing(
        sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)
    ) as db:
        if db.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise StartupError(f"{source} is not a Dagwire store")
        draft.touch(mode=0o600)
        db.execute("VACUUM INTO ?", (str(draft),))
    _sync(draft)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
