"""Commands that hand a graph over and do not wait for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from dagwire import InvalidGraphError
from dagwire_cli import terminal
from dagwire_cli.engine import EngineOptions, Remote, connect
from dagwire_cli.exits import UsageError
from dagwire_cli.options import Json, Plan, RequestId
from dagwire_cli.views import drawings


@contextmanager
def faults_as_json(wanted: bool) -> Iterator[None]:
    """Also give a refused graph's faults on stdout, for the program that reads it."""
    try:
        yield
    except InvalidGraphError as error:
        if wanted:
            terminal.write_json({"faults": error.faults})
        raise


async def validate(
    *,
    plan: Plan,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a Mermaid flowchart.")] = False,
    json: Json = False,
    remote: Remote,
    options: EngineOptions,
) -> None:
    """Check a graph, and print its layers or its faults.

    With no server named, an embedded engine checks it. Exits 0 if it is valid, and 2 if not.
    """
    if mermaid and json:
        raise UsageError("--mermaid and --json exclude each other")
    graph, input = plan.read()
    async with connect(remote, options) as client:
        validation = await client.validate(graph, input)
    with faults_as_json(json):
        if not validation.valid:
            raise InvalidGraphError(validation.faults)
    if json:
        terminal.write_json(validation)
    else:
        terminal.write_lines((drawings.mermaid if mermaid else drawings.outline)(validation.layers))


async def submit(
    *, plan: Plan, request_id: RequestId = None, json: Json = False, remote: Remote
) -> None:
    """Start a run on a server, and print its id."""
    async with remote.client() as client:
        with faults_as_json(json):
            run = await client.submit(*plan.read(), request_id)
    if json:
        terminal.write_json({"run_id": run.id, "status": run.status})
    else:
        terminal.write_lines([run.id])
