"""`dagwire run`."""

from pathlib import Path
from typing import Annotated

import typer

from dagwire_cli.engine import EngineOptions, Remote, Target
from dagwire_cli.exits import ExitCode, UsageError
from dagwire_cli.follower import RunFollower
from dagwire_cli.options import Json, Plan, RequestId, parse_by_node, setting
from dagwire_cli.temporary_store import TemporaryStore


async def run(
    *,
    plan: Plan,
    request_id: RequestId = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Run only pure nodes, and show the path taken.")
    ] = False,
    output: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE=JSON", help="A node's output in a dry run. Repeatable."),
    ] = None,
    json: Json = False,
    remote: Remote,
    store: Annotated[
        Path | None, setting("store", "FILE", "Keep the run in this SQLite file.")
    ] = None,
    options: EngineOptions,
) -> ExitCode:
    """Run a graph, and show it live.

    With no server named, an embedded engine runs it in the current folder. On a terminal, it asks
    what `human` nodes want to know. Ctrl-C cancels the run and lets its `finally` nodes finish; a
    second Ctrl-C cancels those too.

    Exits 0 if the run completed, 1 if it failed or was cancelled, 2 if the graph is invalid, and 3
    if the run waits for a person or for more nodes, or is paused.
    """
    if output and not dry_run:
        raise UsageError("--output needs --dry-run")
    source = plan.read()
    if dry_run:
        source["dry_run"] = parse_by_node("--output", output or [])
    with TemporaryStore() as temporary:
        target = Target.of_plan(plan, remote, store, options, temporary)
        follower = RunFollower(watch=True, json=json, target=target)
        return await follower.start(
            lambda client: client.submit(**source, request_id=request_id), temporary
        )
