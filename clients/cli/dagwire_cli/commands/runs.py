"""Commands that look at runs."""

import warnings
from contextlib import aclosing
from typing import Annotated, cast

import typer

import dagwire
from dagwire import EventKind, MaskedGraphWarning, RunStatus
from dagwire_cli import terminal
from dagwire_cli.engine import Remote, Target
from dagwire_cli.exits import ExitCode, UsageError
from dagwire_cli.options import Count, Json, RunFilter, RunId, first
from dagwire_cli.views import node_details, reports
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
    node: Annotated[
        str | None,
        typer.Option("--node", metavar="NODE", help="Show this node's params and attempts."),
    ] = None,
    graph: Annotated[
        bool, typer.Option("--graph", help="Print only its graph, as JSON that `run` takes.")
    ] = False,
    json: Json = False,
    target: Target,
) -> ExitCode:
    """Show a run, its nodes and its output; or one node; or its graph."""
    if graph and node is not None:
        raise UsageError("give either --graph or --node")
    async with target.connect() as client:
        if graph:
            return await _write_graph(client, run_id)
        if node is None:
            await _write_run(client, run_id, json)
        elif json:
            terminal.write_json({"run_id": run_id, **(await client.node(run_id, node)).to_dict()})
        else:
            terminal.write_lines(node_details.describe(await client.node(run_id, node)))
    return ExitCode.OK


async def _write_graph(client: dagwire.AsyncClient, run_id: str) -> ExitCode:
    with warnings.catch_warnings(action="ignore", category=MaskedGraphWarning):
        run = await client.get(run_id, nodes=False, graph=True, outputs=False)
    terminal.write_json(run.graph)
    if not run.graph_masked:
        return ExitCode.OK
    terminal.write_errors(
        [
            "dagwire: this graph has *** in place of a secret, so it would not do the same again",
            "  write ${{ secrets.NAME }} there, or use `dagwire fork`, which keeps the secret",
        ]
    )
    return ExitCode.FAILED


async def _write_run(client: dagwire.AsyncClient, run_id: str, json: bool) -> None:
    run = await client.get(run_id)
    if json:
        terminal.write_json(run.to_dict())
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
