"""Copies a store while a server goes on writing to it."""

import contextlib
import fcntl
import os
import shutil
import sqlite3
import tempfile
from pathlib import Path

from dagwire_server.base.errors import StartupError
from dagwire_server.store.blobs.backends import Backends
from dagwire_server.store.blobs.folder import sync
from dagwire_server.store.blobs.locations import namespace_location, parse_location
from dagwire_server.store.database import DEFAULT_NAMESPACE
from dagwire_server.store.errors import StoreError
from dagwire_server.store.sqlite.backup_blobs import take_in_blobs
from dagwire_server.store.sqlite.file import (
    APPLICATION_ID,
    backup_lock,
    cause_of,
    files_of,
    namespace_files,
    namespaces_folder,
    policies_file,
)


def back_up(store: Path, destination: Path, blobs: str = "") -> None:
    """Each namespace is copied as it is at one moment. `blobs` is the operator's `--blobs`."""
    files, root = namespace_files(store), parse_location(blobs)
    folder, policies = namespaces_folder(destination), policies_file(destination)
    if any(map(os.path.lexists, [*files_of(destination)[:3], folder, policies])):
        raise StartupError(
            f"{destination} already exists, or such a file's journal, namespaces or policies do"
        )
    try:
        # Private from the start, and whole before it has its name.
        with tempfile.TemporaryDirectory(dir=destination.parent) as scratch:
            main, drafts = Path(scratch, "main"), Path(scratch, "namespaces")
            drafts.mkdir(mode=0o700)
            for namespace, file in files.items():
                draft = main if namespace == DEFAULT_NAMESPACE else drafts / file.name
                _copy(file, draft, namespace_location(root, namespace))
            # They are read last, so that they cover every run in the copy.
            if policies_file(store).exists():
                sync(Path(shutil.copy(policies_file(store), policies_file(main))))
                policies_file(main).rename(policies)
            if len(files) > 1:
                sync(drafts)
                drafts.rename(folder)
            main.rename(destination)
        sync(destination.parent)
    except (OSError, sqlite3.Error, StoreError) as error:
        raise StartupError(f"cannot copy {store} to {destination}: {cause_of(error)}") from None


def _copy(source: Path, draft: Path, location: str) -> None:
    with contextlib.ExitStack() as stack:
        db = sqlite3.connect(f"{source.resolve().as_uri()}?mode=ro", uri=True)
        stack.callback(db.close)
        if db.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
            raise StartupError(f"{source} is not a Dagwire store")
        # A snapshot may be read-only. Without the lock, a blob that goes only fails the backup.
        with contextlib.suppress(OSError):
            stack.enter_context(backup_lock(source, fcntl.LOCK_SH))
        draft.touch(mode=0o600)
        db.execute("VACUUM INTO ?", (str(draft),))
        take_in_blobs(draft, Backends({}, location))
    sync(draft)
