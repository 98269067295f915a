"""What a process does before it runs handlers, be it a server or a worker."""

import contextlib
import gc
import resource
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dagwire import local
from dagwire_server.config import Policy
from dagwire_server.errors import StartupError

_OPEN_FILES = 65_536


def prepare_workspace(
    policy: Policy, plugins: Iterable[str], own_files: Iterable[Path | None]
) -> Policy:
    """Make the folder, and hide in it the token file, the plugins and `own_files`."""
    try:
        policy.workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StartupError(
            f"cannot use the workspace {policy.workspace}: {error.strerror}"
        ) from None
    code = (Path(plugin) for plugin in plugins if plugin.endswith(".py"))
    hidden = (path.resolve() for path in (local.token_file(), *own_files, *code) if path)
    return replace(policy, hidden=(*policy.hidden, *hidden))


def tune_process() -> None:
    # Each running command holds a few descriptors, and the usual allowance is 1,024 or less.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 < soft < _OPEN_FILES:
        with contextlib.suppress(ValueError):
            wanted = min(hard, _OPEN_FILES) if hard > 0 else _OPEN_FILES
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    # A graph is a burst of objects without cycles, which the default thresholds scan over and over.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)
