"""What `file` does to a name inside an open folder. No link is followed."""

import fcntl
import os
import secrets
import stat
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import IO, Any

from dagwire_server.base.values import Json, shorten

_LOCK_POLL_SECONDS = 0.01


class NotRegularError(OSError):
    def __init__(self, status: os.stat_result) -> None:
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        super().__init__(None, f"it is {kind}")


def write(
    folder: int, name: str, chunks: Iterable[bytes], check_wanted: Callable[[], None]
) -> None:
    """A reader, or a restart after a power cut, finds all of the old content or all of the new."""
    mode = _regular_mode(folder, name)
    draft = f".dagwire-{secrets.token_hex(8)}.tmp"
    try:
        with open(draft, "xb", opener=partial(_open, folder)) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.writelines(chunks)
            _sync(file)
        check_wanted()  # A sync can outlast the attempt, and its retry may have written since.
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        raise
    os.fsync(folder)


def append(
    folder: int, name: str, chunks: Iterable[bytes], check_wanted: Callable[[], None]
) -> None:
    """Appends take turns, so that their chunks do not mix, and one that fails is taken back."""
    # A buffer would write what it still held once the file had been cut back.
    with open_regular(folder, name, "ab", buffering=0) as file, _locked(file, check_wanted):
        size = os.fstat(file.fileno()).st_size
        try:
            for chunk in chunks:
                unwritten = memoryview(chunk)
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
            _sync(file)
            os.fsync(folder)
            check_wanted()
        except BaseException:
            file.truncate(size)
            os.fsync(file.fileno())
            raise


def delete(folder: int, name: str) -> None:
    is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode)
    (os.rmdir if is_folder else os.unlink)(name, dir_fd=folder)


def describe(folder: int, name: str) -> dict[str, Json]:
    status = os.lstat(name, dir_fd=folder)
    return {
        "name": shorten(name),
        "size": status.st_size,
        "mode": stat.filemode(status.st_mode),
        "mod_time": f"{datetime.fromtimestamp(status.st_mtime, UTC):%Y-%m-%dT%H:%M:%S.%fZ}",
        "is_dir": stat.S_ISDIR(status.st_mode),
    }


def entries(folder: int, name: str) -> dict[str, Json]:
    """The description of everything in a folder, by name and in the names' order."""
    listed = _open(folder, name, os.O_RDONLY | os.O_DIRECTORY)
    try:
        found = {}
        for entry in sorted(os.listdir(listed)):
            with suppress(FileNotFoundError):  # Deleted since it was listed.
                found[entry] = describe(listed, entry)
        return found
    finally:
        os.close(listed)


def _open(folder: int, name: str, flags: int) -> int:
    return os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=folder)


@contextmanager
def open_regular(folder: int, name: str, mode: str, buffering: int = -1) -> Iterator[IO[Any]]:
    _regular_mode(folder, name)  # Opening a device can have side effects.
    with open(name, mode, buffering, opener=partial(_open, folder)) as file:
        yield file


def _regular_mode(folder: int, name: str) -> int | None:
    """The permissions of a file, if there is one. Anything else of that name is refused."""
    try:
        status = os.lstat(name, dir_fd=folder)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise NotRegularError(status)
    return status.st_mode & 0o777  # New content does not inherit set-user-ID.


@contextmanager
def _locked(file: IO[bytes], check_wanted: Callable[[], None]) -> Iterator[None]:
    """It polls, as a thread that waited in the system could not be cancelled."""
    while not _try_lock(file, fcntl.LOCK_EX):
        check_wanted()
        time.sleep(_LOCK_POLL_SECONDS)
    try:
        yield
    finally:
        _try_lock(file, fcntl.LOCK_UN)


def _try_lock(file: IO[bytes], operation: int) -> bool:
    try:
        fcntl.flock(file, operation | fcntl.LOCK_NB)
    except OSError as error:  # A file system without locks can still be appended to.
        return not isinstance(error, BlockingIOError)
    return True


def _sync(file: IO[bytes]) -> None:
    """The change must be on disk before the log records that it happened."""
    file.flush()
    os.fsync(file.fileno())
