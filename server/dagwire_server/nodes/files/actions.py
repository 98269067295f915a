"""What `file` does to a name inside an open folder. No link is followed, and nothing waits."""

import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import partial
from typing import IO, Any

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json, shorten
from dagwire_server.nodes.builtin import check_size


class NotRegularError(OSError):
    def __init__(self, status: os.stat_result) -> None:
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
        super().__init__(None, f"it is {kind}")


def read(folder: int, name: str, limits: Limits) -> bytes:
    with _open_regular(folder, name, "rb") as file:
        check_size("the size of the file", os.fstat(file.fileno()).st_size, limits)
        data: bytes = file.read(limits.value_bytes + 1)
    check_size("the size of the file so far", len(data), limits)  # It may have grown.
    return data


def write(folder: int, name: str, data: bytes, check_wanted: Callable[[], None]) -> None:
    """A reader, or a restart after a power cut, finds all of the old content or all of the new."""
    mode = _regular_mode(folder, name)
    draft = f".dagwire-{secrets.token_hex(8)}.tmp"
    try:
        with open(draft, "xb", opener=partial(_open, folder)) as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            _write_through(file, data)
        check_wanted()  # A sync can outlast the attempt, and its retry may have written since.
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        raise
    os.fsync(folder)


def append(folder: int, name: str, data: bytes) -> None:
    with _open_regular(folder, name, "ab") as file:
        _write_through(file, data)
    os.fsync(folder)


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
def _open_regular(folder: int, name: str, mode: str) -> Iterator[IO[Any]]:
    _regular_mode(folder, name)  # Opening a device can have side effects.
    with open(name, mode, opener=partial(_open, folder)) as file:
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


def _write_through(file: IO[bytes], data: bytes) -> None:
    """The change must be on disk before the log records that it happened."""
    file.write(data)
    file.flush()
    os.fsync(file.fileno())
