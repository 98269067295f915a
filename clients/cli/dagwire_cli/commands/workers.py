"""Commands that run a worker, and list those that a server has."""

from typing import Annotated

import typer

from dagwire.execution.limits import WORKER_CAPACITY
from dagwire_cli import terminal
from dagwire_cli.engine import LimitFlags, Remote, Workspace, listed, parse_limits
from dagwire_cli.hosting import AllowShell, Grace, operator_policy
from dagwire_cli.options import Json, Plugins, setting
from dagwire_cli.views import operations


def worker(
    *,
    context: typer.Context,
    remote: Remote,
    plugin: Plugins = None,
    capacity: Annotated[
        int, setting("capacity", "N", "How many nodes run at once.", min=1, max=WORKER_CAPACITY)
    ] = 256,
    name: Annotated[
        str, setting("name", "NAME", "For `dagwire workers`; by default, the host's name.")
    ] = "",
    grace: Grace = 20,
    health: Annotated[
        str | None, setting("health", "HOST:PORT", "A port for health checks, without TLS.")
    ] = None,
    serve: Annotated[
        str, setting("serve", "TYPES", "Run these in the server's place: any of shell,script,file.")
    ] = "",
    allow_shell: AllowShell = None,
    workspace: Workspace = None,
    limit: LimitFlags = None,
) -> None:
    """Serve node types to a server, until SIGTERM or Ctrl-C.

    It outlasts the server's restarts. A signal lets running nodes finish, and a second one
    interrupts them. The token is in DAGWIRE_TOKEN.
    """
    from dagwire.worker.lifecycle import WorkerConfig
    from dagwire_server.boot.worker import work

    work(
        WorkerConfig(
            endpoint=remote.endpoint(),
            name=name,
            capacity=capacity,
            grace_seconds=grace,
            health=health,
        ),
        plugins=listed(context, "plugin"),
        builtins=serve.replace(",", " ").split(),
        policy=operator_policy(workspace, allow_shell),
        limits=parse_limits(listed(context, "limit")),
    )


async def list_workers(*, json: Json = False, remote: Remote) -> None:
    """List a server's workers, and how busy they are."""
    async with remote.client() as client:
        workers = await client.workers()
    if json:
        terminal.write_json(workers)
    else:
        terminal.write_lines(operations.workers(workers))
