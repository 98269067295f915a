"""Commands that look at runs."""

from contextlib import aclosing
from typing import Annotated, cast

import typer

from dagwire import EventKind, RunStatus
from dagwire_cli import terminal
from dagwire_cli.engine import Remote, Target
from dagwire_cli.exits import UsageError
from dagwire_cli.options import Count, Json, RunFilter, RunId, first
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
            kinds=cast(list[EventKind], kind or []),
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


async def get(
    *,
    run_id: RunId,
    graph: Annotated[
        bool, typer.Option("--graph", help="Print only its graph, as JSON that `run` takes.")
    ] = False,
    json: Json = False,
    target: Target,
) -> None:
    """Show a run, its nodes and its output."""
    async with target.connect() as client:
        run = await client.get(run_id, nodes=not graph, graph=graph)
        if graph or json:
            terminal.write_json(run.graph if graph else run.to_dict())
            return
        requests = [] if run.ended_at else [request async for request in client.approvals(run_id)]
    terminal.write_lines(reports.details(run, requests))
    if run.status == "completed":
        terminal.write_lines(["", "output:"])
        terminal.write_json(run.output)


async def list_runs(
    *,
    status: Annotated[
        str | None,
        typer.Option("--status", metavar="STATUS", help="Only runs with this status: waiting."),
    ] = None,
    only: RunFilter,
    count: Count = 50,
    json: Json = False,
    target: Target,
) -> None:
    """List runs, newest first."""
    async with target.connect() as client:
        matches = client.list(
            status=cast(RunStatus | None, status), name=only.name, labels=only.labels
        )
        runs = await first(count, matches, "newest")
    if json:
        terminal.write_json(runs)
    else:
        terminal.write_lines(reports.listing(runs))
