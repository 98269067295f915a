"""A SQLite store as a file: its lock, its schema and its backup."""

import contextlib
import fcntl
import os
import re
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dagwire_server.errors import StartupError

_APPLICATION_ID = int.from_bytes(b"DAGW")
_MIGRATIONS = Path(__file__).with_name("migrations")


def files_of(path: Path) -> list[Path]:
    """Every file that a store at this path may consist of."""
    return [Path(f"{path.resolve()}{end}") for end in ("", "-wal", "-shm", "-journal", ".lock")]


@contextlib.contextmanager
def open_exclusively(path: Path) -> Iterator[tuple[sqlite3.Connection, sqlite3.Connection]]:
    """Gives a connection for writing and one for reading."""
    if re.match(r"[a-z][a-z0-9+]+:/", str(path)):
        raise StartupError("the store must be the path of a SQLite file, not a URL")
    database, *_, lock_file = files_of(path)
    with contextlib.ExitStack() as stack:
        try:
            database.parent.mkdir(parents=True, exist_ok=True)
            # The kernel drops the lock however the process ends.
            lock = os.open(lock_file, os.O_RDWR | os.O_CREAT, 0o600)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.close(os.open(database, os.O_RDWR | os.O_CREAT, 0o600))
            writer = stack.enter_context(_connect(database))
            _migrate(writer, path)
            reader = stack.enter_context(_connect(database))
        except BlockingIOError:
            raise StartupError(f"the store {path} is locked: another server is using it") from None
        except (OSError, sqlite3.Error) as error:
            raise StartupError(f"cannot open the store {path}: {_cause(error)}") from None
        yield writer, reader


def back_up(store: Path, destination: Path) -> None:
    """Copy a store as it is at one moment, while a server goes on writing to it."""
    if not store.is_file():
        raise StartupError(f"there is no store at {store}")
    if any(map(os.path.lexists, files_of(destination)[:3])):
        raise StartupError(f"{destination} already exists, or the journal of such a file does")
    try:
        with (
            contextlib.closing(
                sqlite3.connect(f"{store.resolve().as_uri()}?mode=ro", uri=True)
            ) as db,
            # Private from the start, and whole before it has its name.
            tempfile.NamedTemporaryFile(dir=destination.parent, delete=False) as draft,
        ):
            try:
                if db.execute("PRAGMA application_id").fetchone() != (_APPLICATION_ID,):
                    raise StartupError(f"{store} is not a Dagwire store")
                db.execute("VACUUM INTO ?", (draft.name,))
                os.fsync(draft.fileno())
                os.replace(draft.name, destination)
                folder = os.open(destination.parent, os.O_RDONLY)
                os.fsync(folder)
                os.close(folder)
            finally:
                Path(draft.name).unlink(missing_ok=True)
    except (OSError, sqlite3.Error) as error:
        raise StartupError(f"cannot copy {store} to {destination}: {_cause(error)}") from None


def _cause(error: Exception) -> object:
    return error.strerror if isinstance(error, OSError) else error


def _connect(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False))


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    migrations = sorted(_MIGRATIONS.glob("*.sql"))
    ((application_id,),) = connection.execute("PRAGMA application_id")
    ((version,),) = connection.execute("PRAGMA user_version")
    ((tables,),) = connection.execute("SELECT count(*) FROM sqlite_master")
    if tables and application_id != _APPLICATION_ID:
        raise StartupError(f"{path} is another program's database, not a Dagwire store")
    if version > len(migrations):
        raise StartupError(
            f"the store {path} has format {version}, and this Dagwire reads up to "
            f"{len(migrations)}: upgrade it"
        )
    # `fullfsync` matters on macOS, where a plain fsync stops at the drive's cache.
    # A small run touches five pages, so halving them takes a twelfth off its commit.
    connection.executescript(
        "PRAGMA page_size = 2048;"
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        "PRAGMA journal_size_limit = 67108864;"
    )
    for number, migration in enumerate(migrations[version:], start=version + 1):
        connection.executescript(
            f"BEGIN; {migration.read_text(encoding='utf-8')}\n"
            f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {number}; COMMIT;"
        )
