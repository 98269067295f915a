"""The one folder that plans may touch, less the server's own files."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.machinery import all_suffixes
from pathlib import Path

from dagwire_server.base.values import quote
from dagwire_server.nodes.builtin import NotAllowedError, ObjectionError
from dagwire_server.nodes.policy import Policy

type FileId = tuple[int, int]

_PATH_MAX = 4096
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_IMPORTABLE = (*all_suffixes(), ".pth")
_OWN_PROCESS = Path("/proc")  # The server's environment, token included, can be read there.


class Workspace:
    def __init__(self, policy: Policy, programs: Iterable[Path]) -> None:
        """`programs` are hidden too, or a plan could replace an allowed command with any other."""
        self.root = _resolve(policy.workspace)
        self._hidden = {
            _resolve(path, follow=follow)
            for path in (*policy.hidden, *programs, _OWN_PROCESS)
            for follow in (True, False)
        }
        self._hidden_prefixes = tuple(map(_prefix, self._hidden))
        self._may_run_code = policy.allow_shell and not policy.allowed_commands

    def locate(self, param: str, path: str, *, follow: bool = True) -> Path:
        """Where a path leads, if plans may go there. Without `follow` it may end on a link."""
        check_path_text(param, path)
        target = _resolve(self.root / path, follow=follow)
        if not target.is_relative_to(self.root):
            raise NotAllowedError(
                param,
                f"{quote(path)} is outside the workspace (--workspace)",
                "use a path relative to the workspace, and no link that leaves it",
            )
        if _prefix(target).startswith(self._hidden_prefixes):
            raise _hidden_error(param, path)
        return target

    def check_writable(self, target: Path) -> None:
        """Code that the server may import would run as the server, whatever the shell policy."""
        if self._may_run_code or not target.name.lower().endswith(_IMPORTABLE):
            return
        if _prefix(target).startswith(tuple(_prefix(_resolve(Path(each))) for each in sys.path)):
            raise NotAllowedError(
                "path",
                f"{quote(target.name)} would be code in a folder that the server imports from",
                "keep --workspace apart from plugins, or start the server with --allow-shell",
            )

    @contextmanager
    def enter(self, target: Path, *, create: bool = False) -> Iterator[tuple[int, str]]:
        """Open the folder of a located path, and give it with the name inside it.

        No link is followed, so one that has appeared since `locate` leads nowhere.
        """
        *folders, name = target.relative_to(self.root).parts or (".",)
        with ExitStack() as opened:
            folder = os.open(self.root, _FOLDER)
            opened.callback(os.close, folder)
            for step in folders:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(step, dir_fd=folder)
                folder = os.open(step, _FOLDER, dir_fd=folder)
                opened.callback(os.close, folder)
            # A hard link has a name of its own. This looks without opening, since to close a
            # descriptor of the store would drop the process's locks on it.
            with suppress(FileNotFoundError):
                status = os.lstat(name, dir_fd=folder)
                if _file_id(status) in self._hidden_ids():
                    raise _hidden_error("path", name)
            yield folder, name

    def visible(self, folder: Path, names: Iterable[str]) -> list[str]:
        prefixes = self._hidden_prefixes
        return [name for name in names if not _prefix(folder / name).startswith(prefixes)]

    def _hidden_ids(self) -> Iterator[FileId]:
        for path in self._hidden:
            with suppress(OSError):
                yield _file_id(path.stat())


def check_path_text(param: str, path: str) -> None:
    """Refuse what cannot be a path, before any time is spent on following it."""
    if (size := len(path.encode(errors="replace"))) >= _PATH_MAX:
        message = f"{param} has {size:,} bytes, and a path has at most {_PATH_MAX - 1:,}"
        raise ObjectionError(param, message, "use a shorter path")
    if "\0" in path:
        raise ObjectionError(param, f"{param} holds a NUL character", "remove it")
    if path.partition("/")[0] == "~":
        raise ObjectionError(
            param,
            f"{param} begins with ~, which is not expanded",
            "use a path relative to the workspace, or ./~ for a folder of that name",
        )


def _resolve(path: Path, *, follow: bool = True) -> Path:
    if follow or path.name == "..":
        return Path(os.path.realpath(path))
    return _resolve(path.parent) / path.name


def _prefix(path: Path) -> str:
    """Begins the prefix of everything in `path`, also on a file system that ignores case."""
    return os.path.join(path, "").casefold()


def _file_id(status: os.stat_result) -> FileId:
    return status.st_dev, status.st_ino


def _hidden_error(param: str, path: str) -> NotAllowedError:
    return NotAllowedError(
        param,
        f"{quote(path)} belongs to the server, and is no part of the workspace (--workspace)",
        "use another path",
    )
