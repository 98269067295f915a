"""`dagwire schedule`: templates that a server submits by the clock."""

from typing import Annotated

import typer

from dagwire_cli import terminal
from dagwire_cli.engine import Remote
from dagwire_cli.exits import faults_as_json
from dagwire_cli.options import Input, Json, parse_input
from dagwire_cli.views import templates as tables

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]


async def save(
    *,
    name: Name,
    template: Annotated[str, typer.Option(metavar="NAME[@VERSION]", help="What to submit.")],
    cron: Annotated[str, typer.Option(metavar="EXPRESSION", help='When: "0 9 * * MON-FRI".')],
    time_zone: Annotated[str, typer.Option(metavar="ZONE", help="Such as Europe/Paris.")] = "UTC",
    input: Input = None,
    allow_overlap: Annotated[
        bool, typer.Option("--allow-overlap", help="Fire even if the last run has not ended.")
    ] = False,
    json: Json = False,
    remote: Remote,
) -> None:
    """Create a schedule, or replace the one of its name."""
    given = parse_input(input)
    async with remote.client() as client:
        with faults_as_json(json):
            schedule = await client.save_schedule(
                name, template, cron, time_zone, given, allow_overlap
            )
    if json:
        terminal.write_json(schedule)
    else:
        terminal.write_lines(tables.schedules([schedule]))


async def list_schedules(*, json: Json = False, remote: Remote) -> None:
    """List the schedules, and when each fires next."""
    async with remote.client() as client:
        schedules = await client.list_schedules()
    if json:
        terminal.write_json(schedules)
    else:
        terminal.write_lines(tables.schedules(schedules))


async def delete(*, name: Name, remote: Remote) -> None:
    """Delete a schedule. Its runs stay."""
    async with remote.client() as client:
        await client.delete_schedule(name)
    terminal.write_lines([f"schedule {name} deleted"])
