"""Keeps a server's or a worker's own files and credentials from the nodes that it runs."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dagwire import local
from dagwire_server.base.errors import StartupError
from dagwire_server.nodes.policy import Policy

_CREDENTIAL = re.compile(r"DAGWIRE_(TOKEN|STORE|PROXY|SECRET_.+|NAMESPACE_.+__.+)")


def make_workspace(policy: Policy, plugins: Iterable[str], files: Iterable[Path | None]) -> Policy:
    """The policy then hides the token file, the plugins and `files`. Raises StartupError."""
    workspace = policy.workspace
    try:
        workspace.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise StartupError(f"cannot use the workspace {workspace}: {error.strerror}") from None
    code = (Path(plugin) for plugin in plugins if plugin.endswith(".py"))
    own = (path.resolve() for path in (local.token_file(), *code, *files) if path)
    return replace(policy, hidden=(*policy.hidden, *own))


def withhold_credentials(shared: Iterable[str] = ()) -> None:
    """Once they have been read, take them out of what a plugin's children would inherit.

    The `shared` variables stay in `os.environ`, where the store's driver and a plugin's own
    libraries look for them.
    """
    for name in [*filter(_CREDENTIAL.fullmatch, os.environ)]:
        del os.environ[name]
    for name in shared:
        os.unsetenv(name)
