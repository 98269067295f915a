"""Commands that change what becomes of a run."""

from typing import Annotated

import typer

import dagwire
from dagwire_cli import terminal
from dagwire_cli.engine import Target
from dagwire_cli.exits import ExitCode
from dagwire_cli.follower import RunFollower, write_status
from dagwire_cli.options import Input, Json, RequestId, RunId, parse_by_node, parse_input

Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why; it goes into the events.")]
FromNodes = Annotated[
    list[str] | None,
    typer.Option("--from", metavar="NODE", help="Run this node and all after it. Repeatable."),
]


async def cancel(
    *,
    run_id: RunId,
    node: Annotated[str | None, typer.Option(metavar="ID", help="Cancel only this node.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Cancel `finally` nodes too.")] = False,
    reason: Reason = "",
    json: Json = False,
    target: Target,
) -> None:
    """Cancel a run, or one of its nodes."""
    async with target.connect() as client:
        status = await client.cancel(run_id, node, force, reason)
        if target.is_embedded:  # What still has to run would end with this process.
            status = (await client.wait(run_id)).status
    if node is not None and not json:
        terminal.write_lines([f"node {node} cancelled; run {run_id}: {status}"])
    elif status == "running" and not json:
        terminal.write_lines([f"run {run_id} ends once its `finally` nodes have run"])
    else:
        write_status(run_id, status, json)


async def pause(*, run_id: RunId, reason: Reason = "", json: Json = False, target: Target) -> None:
    """Let a run's running nodes finish, and start no more."""
    async with target.connect() as client:
        write_status(run_id, await client.pause(run_id, reason), json)


async def resume(*, run_id: RunId, follower: RunFollower) -> ExitCode:
    """Let a paused run go on; with --store, any run that has not ended."""

    async def act(client: dagwire.AsyncClient) -> str:
        if follower.target.is_embedded:  # Without an engine, it was as good as paused.
            await client.pause(run_id, "its engine had stopped")
        return await client.resume(run_id)

    return await follower.act(run_id, act)


async def retry(
    *,
    run_id: RunId,
    from_: FromNodes = None,
    output: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE=JSON", help="Complete a failed node with this. Repeatable."),
    ] = None,
    budget: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PART=NUMBER", help="A new budget: tokens, cost or nodes. Repeatable."
        ),
    ] = None,
    follower: RunFollower,
) -> ExitCode:
    """Run again what failed in a run, and keep what completed."""
    outputs = parse_by_node("--output", output or [])
    limits = parse_by_node("--budget", budget) if budget else None
    return await follower.act(run_id, lambda client: client.retry(run_id, from_, outputs, limits))


async def fork(
    *,
    run_id: RunId,
    from_: FromNodes = None,
    params: Annotated[
        list[str] | None,
        typer.Option(metavar="NODE=JSON", help="Override some of a node's params. Repeatable."),
    ] = None,
    input: Input = None,
    request_id: RequestId = None,
    follower: RunFollower,
) -> ExitCode:
    """Start a new run that reuses an earlier one's results."""
    changes = parse_by_node("--params", params or []), parse_input(input)
    return await follower.start(lambda client: client.fork(run_id, from_, *changes, request_id))


async def delete(*, run_id: RunId, json: Json = False, target: Target) -> None:
    """Delete a run that has ended."""
    async with target.connect() as client:
        await client.delete(run_id)
    write_status(run_id, "deleted", json)
