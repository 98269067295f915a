"""Commands about the runs on a server."""

from contextlib import aclosing
from typing import Annotated

import typer

from dagwire import RunSummary
from dagwire_cli import terminal
from dagwire_cli.engine import Remote
from dagwire_cli.exits import UsageError
from dagwire_cli.options import Json, RunFilter, RunId
from dagwire_cli.views import reports
from dagwire_cli.views.lines import EventLines


async def watch(
    *,
    run_id: Annotated[
        str | None, typer.Argument(metavar="RUN_ID", help="The run; by default, all runs.")
    ] = None,
    after: Annotated[
        int, typer.Option(metavar="SEQUENCE", min=0, max=2**63, help="Start after this event.")
    ] = 0,
    kind: Annotated[
        list[str] | None,
        typer.Option("--kind", metavar="KIND", help="Only such events: node_failed. Repeatable."),
    ] = None,
    only: RunFilter,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Show all runs' stored events first.")
    ] = False,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object per line.")] = False,
    remote: Remote,
) -> None:
    """Follow one run to its end, or all runs from now on."""
    if run_id is None and after:
        raise UsageError("--after needs a run id")
    if run_id is not None and (only.name or only.label):
        raise UsageError("--name and --label choose among all runs, so they take no run id")
    lines = EventLines(with_run_id=run_id is None)
    async with remote.client() as client:
        batches = client.watch_batches(
            run_id,
            after,
            kinds=kind or (),
            name=only.name,
            labels=only.labels,
            from_start=from_start and run_id is None,
        )
        async with aclosing(batches):
            async for events, _ in batches:
                if json:
                    terminal.write_json_lines(event.to_dict() for event in events)
                else:
                    terminal.write_lines(lines.describe(events))
    terminal.write_lines(lines.flush())


async def get(*, run_id: RunId, json: Json = False, remote: Remote) -> None:
    """Show a run, its nodes and its output."""
    async with remote.client() as client:
        run = await client.get(run_id)
    if json:
        terminal.write_json(run.to_dict())
        return
    terminal.write_lines(reports.details(run))
    if run.status == "completed":
        terminal.write_lines(["", "output:"])
        terminal.write_json(run.output)


async def list_runs(
    *,
    status: Annotated[
        str | None,
        typer.Option("--status", metavar="STATUS", help="Only runs with this status: running."),
    ] = None,
    only: RunFilter,
    count: Annotated[
        int, typer.Option("--count", "-n", metavar="N", min=0, help="At most N runs; 0 is all.")
    ] = 50,
    json: Json = False,
    remote: Remote,
) -> None:
    """List runs, newest first."""
    runs: list[RunSummary] = []
    async with (
        remote.client() as client,
        aclosing(client.list(status=status, name=only.name, labels=only.labels)) as matches,
    ):
        async for run in matches:
            if count and len(runs) == count:
                terminal.write_errors([f"Showing the newest {count:,}; --count 0 shows all."])
                break
            runs.append(run)
    if json:
        terminal.write_json(runs)
    else:
        terminal.write_lines(reports.listing(runs))


async def cancel(
    *,
    run_id: RunId,
    node: Annotated[str | None, typer.Option(metavar="ID", help="Cancel only this node.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Cancel `finally` nodes too.")] = False,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why; it goes into the events.")] = "",
    json: Json = False,
    remote: Remote,
) -> None:
    """Cancel a run, or one of its nodes."""
    async with remote.client() as client:
        status = await client.cancel(run_id, node, force, reason)
    if json:
        terminal.write_json({"run_id": run_id, "status": status})
    elif node is not None:
        terminal.write_lines([f"node {node} cancelled; run {run_id}: {status}"])
    elif status == "running":
        terminal.write_lines([f"run {run_id} ends once its `finally` nodes have run"])
    else:
        terminal.write_lines([f"run {run_id} {status}"])
