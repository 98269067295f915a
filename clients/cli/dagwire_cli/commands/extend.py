"""`dagwire extend`."""

from typing import Annotated

import typer

import dagwire
from dagwire import Extension
from dagwire_cli import terminal
from dagwire_cli.engine import Target
from dagwire_cli.exits import ExitCode, UsageError, faults_as_json
from dagwire_cli.follower import RunFollower
from dagwire_cli.interrupts import Interrupts
from dagwire_cli.options import Json, OptionalGraphFile, RunId, read_file
from dagwire_cli.views import approvals, reports
from dagwire_cli.views.tree import SETTLED


async def extend(
    *,
    run_id: RunId,
    file: OptionalGraphFile = None,
    close: Annotated[bool, typer.Option("--close", help="Let it take no more nodes.")] = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Return once the nodes are on disk.")
    ] = False,
    request_id: Annotated[
        str | None, typer.Option(metavar="ID", help="The same id adds the nodes only once.")
    ] = None,
    json: Json = False,
    target: Target,
) -> ExitCode:
    """Add nodes to an open run, and print their outputs.

    FILE has only `nodes` and `edges`. Exits 1 if one of the nodes failed or was cancelled, and 3
    if one has not settled, since the run waits for a person or is paused. With --close, it follows
    the run to its end as `run` does.
    """
    if file is None and not close:
        raise UsageError("give a FILE with the nodes to add, or --close")
    if no_wait and target.is_embedded:
        raise UsageError("--no-wait needs a server: an embedded engine ends with the command")
    graph = None if file is None else read_file(file)

    async def add(client: dagwire.AsyncClient, *, wait: bool) -> Extension:
        with faults_as_json(json):
            return await client.extend(run_id, graph, wait=wait, close=close, request_id=request_id)

    async def hand_over(client: dagwire.AsyncClient) -> str:
        return (await add(client, wait=False)).status

    if close or no_wait:
        return await RunFollower(watch=not no_wait, json=json, target=target).act(run_id, hand_over)

    embedded = target.is_embedded
    async with (
        target.connect() as client,
        Interrupts(client, owns_run=embedded, owns_engine=embedded) as interrupts,
    ):
        interrupts.set_run(run_id)
        added = await add(client, wait=True)
        if embedded:  # Earlier nodes that are still running would end with this process.
            await client.wait(run_id)
        code = _exit_code(added)
        if code is ExitCode.WAITING:
            run = await client.get(run_id, nodes=False)
            requests = [request async for request in client.approvals(run_id)]
            terminal.write_errors(approvals.how_to_go_on(run, requests, target.flags()))
    _report(run_id, added, json)
    return code


def _exit_code(added: Extension) -> ExitCode:
    statuses = {node.status for node in added.nodes.values()}
    if not statuses.issubset(SETTLED):
        return ExitCode.WAITING
    return ExitCode.FAILED if statuses & {"failed", "cancelled"} else ExitCode.OK


def _report(run_id: str, added: Extension, json: bool) -> None:
    nodes = added.nodes.values()
    if json:
        by_id = {node.id: node.to_dict() for node in nodes}
        terminal.write_json({"run_id": run_id, "status": added.status, "nodes": by_id})
    else:
        terminal.write_errors(reports.incomplete_nodes(list(nodes)))
        terminal.write_json({node.id: node.output for node in nodes if node.status == "completed"})
