"""The options of a process that runs handlers, be it a server or a worker."""

import math
from pathlib import Path
from typing import Annotated

from dagwire.local import data_folder
from dagwire_cli.exits import UsageError
from dagwire_cli.options import setting
from dagwire_server.nodes.policy import Policy

AllowShell = Annotated[
    str | None,
    setting(
        "allow-shell",
        "[=COMMANDS]",
        "Let graphs run any command, or only some: --allow-shell=git,ls.",
    ),
]
AllowHost = Annotated[
    list[str] | None,
    setting("allow-host", "HOST", "Let graphs reach a private host or network. Repeatable."),
]


def _check_grace(seconds: float) -> float:
    if not 0 <= seconds < math.inf:
        raise UsageError(f"--grace takes a number of seconds from 0 up, not {seconds}")
    return seconds


Grace = Annotated[
    float,
    setting(
        "grace",
        "SECONDS",
        "How long running nodes may go on after SIGTERM.",
        callback=_check_grace,
    ),
]


def operator_policy(
    workspace: Path | None, allow_shell: str | None, hosts: tuple[str, ...] = ()
) -> Policy:
    """Graphs may do only what the flags allow."""
    shell_allowed, commands = _parse_allow_shell(allow_shell or "")
    return Policy(
        workspace=(workspace or data_folder() / "workspace").absolute(),
        allow_shell=shell_allowed,
        allowed_commands=commands,
        allowed_hosts=hosts,
    )


def _parse_allow_shell(value: str) -> tuple[bool, tuple[str, ...]]:
    word = value.strip().lower()
    if word in ("1", "true", "yes", "on"):
        return True, ()
    if word in ("0", "false", "no", "off"):
        return False, ()
    commands = tuple(filter(None, map(str.strip, value.split(","))))
    return bool(commands), commands
