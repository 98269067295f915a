"""`dagwire mcp`."""

import asyncio
import os
import signal
from contextlib import suppress
from importlib.util import find_spec
from typing import TextIO

from dagwire.local import data_folder
from dagwire_cli import terminal
from dagwire_cli.engine import EngineOptions, Remote, StoreFlag, Target, listed
from dagwire_cli.hosting import AllowHost, AllowShell, operator_policy
from dagwire_server.base.errors import StartupError


async def mcp(
    *,
    remote: Remote,
    store: StoreFlag = None,
    options: EngineOptions,
    allow_shell: AllowShell = None,
    allow_host: AllowHost = None,
) -> None:
    """Let an assistant run graphs, as an MCP server on stdin and stdout.

    With no server named, an embedded engine runs them under a server's safe policy, in a workspace
    in your data folder. Its runs end with this command, unless --store keeps them.
    """
    if not find_spec("mcp"):
        raise StartupError('this command needs the MCP SDK: pip install "dagwire[mcp]"')

    from dagwire_cli.assistant import engines

    if remote.server:
        engine = engines.on_server(Target(remote=remote, store=store, options=options))
    else:
        workspace = options.workspace or data_folder() / "mcp-workspace"
        policy = operator_policy(workspace, allow_shell, listed(options.context, "allow_host"))
        engine = engines.embedded(options, policy, store)

    from dagwire_cli.assistant import protocol

    stdin, stdout = _claim_stdin(), terminal.claim_stdout()
    # The first signal ends the session, and a second the clean-up.
    command = asyncio.current_task()
    assert command is not None
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, command.cancel)
    with suppress(asyncio.CancelledError):
        async with engine as connected:
            await protocol.serve(connected, stdin, stdout)


def _claim_stdin() -> TextIO:
    """Keep stdin for the protocol. A plugin that reads it, or a plugin's child, finds it empty."""
    stream = os.fdopen(os.dup(0), encoding="utf-8", errors="replace", closefd=False)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    return stream
