"""A SQLite store as a file: its lock and its schema."""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from dagwire_server.base.errors import StartupError
from dagwire_server.store.database import DEFAULT_NAMESPACE
from dagwire_server.store.sql.migrations import missing_migrations, read_migrations

APPLICATION_ID = int.from_bytes(b"DAGW")
_MOVED_ID = int.from_bytes(b"DAGM")
"""Takes the application id's place once the store is in PostgreSQL."""
MIGRATIONS = read_migrations(Path(__file__).with_name("migrations"))


def files_of(path: Path) -> list[Path]:
    """Every file that a store at this path may consist of."""
    ends = "", "-wal", "-shm", "-journal", "-backup.lock", ".policies", ".lock"
    return [Path(f"{path.resolve()}{end}") for end in ends]


def policies_file(path: Path) -> Path:
    return files_of(path)[-2]


@contextlib.contextmanager
def backup_lock(path: Path, operation: int) -> Iterator[None]:
    """Backups share it and the collector needs it alone, so no blob goes while it is copied."""
    # The server must be able to open it, although a backup may have made it as another user.
    lock = os.open(files_of(path)[-3], os.O_RDONLY | os.O_CREAT, 0o644)
    try:
        fcntl.flock(lock, operation)
        yield
    finally:
        os.close(lock)


def namespaces_folder(path: Path) -> Path:
    return Path(f"{path.resolve()}.namespaces")


def namespace_files(path: Path) -> dict[str, Path]:
    """Of a store that exists, with the default namespace's first. Raises StartupError."""
    if not path.is_file():
        raise StartupError(f"there is no store at {path}")
    others = sorted(namespaces_folder(path).glob("*.db"))
    return {DEFAULT_NAMESPACE: path} | {other.stem: other for other in others}


@contextlib.contextmanager
def open_exclusively(
    path: Path, *, to_move: bool = False
) -> Iterator[tuple[sqlite3.Connection, sqlite3.Connection]]:
    """Gives a connection for writing and one for reading."""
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
            if not to_move:
                refuse_if_moved(writer, path)
            _migrate(writer, path)
            reader = stack.enter_context(_connect(database))
        except BlockingIOError:
            raise StartupError(f"the store {path} is locked: another server is using it") from None
        except (OSError, sqlite3.Error) as error:
            raise StartupError(f"cannot open the store {path}: {cause_of(error)}") from None
        yield writer, reader


def mark_as_moved(connection: sqlite3.Connection) -> None:
    connection.execute(f"PRAGMA application_id = {_MOVED_ID}")


def refuse_if_moved(connection: sqlite3.Connection, path: Path) -> None:
    if connection.execute("PRAGMA application_id").fetchall() == [(_MOVED_ID,)]:
        raise StartupError(
            f"the store {path} was migrated to PostgreSQL, and its runs would run twice: "
            "give that database's URL as --store"
        )


def cause_of(error: Exception) -> object:
    return error.strerror if isinstance(error, OSError) else error


def _connect(path: Path) -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False))


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    ((application_id,),) = connection.execute("PRAGMA application_id")
    ((version,),) = connection.execute("PRAGMA user_version")
    ((tables,),) = connection.execute("SELECT count(*) FROM sqlite_master")
    if tables and application_id not in (APPLICATION_ID, _MOVED_ID):
        raise StartupError(f"{path} is another program's database, not a Dagwire store")
    missing = missing_migrations(MIGRATIONS, version, path)
    # `fullfsync` matters on macOS, where a plain fsync stops at the drive's cache.
    # A small run touches five pages, so halving them takes a twelfth off its commit.
    connection.executescript(
        "PRAGMA page_size = 2048;"
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        "PRAGMA journal_size_limit = 67108864;"
    )
    for number, migration in missing:
        connection.executescript(
            f"BEGIN; {migration}\n"
            f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {number}; COMMIT;"
        )
