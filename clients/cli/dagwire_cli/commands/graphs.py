"""Commands that hand a graph over and do not wait for it."""

from typing import Annotated

import typer

from dagwire import InvalidGraphError
from dagwire_cli import terminal
from dagwire_cli.engine import EngineOptions, Remote, StoreFlag, Target
from dagwire_cli.exits import UsageError, faults_as_json
from dagwire_cli.options import Json, Plan, RequestId
from dagwire_cli.temporary_store import TemporaryStore
from dagwire_cli.views import diagrams


async def validate(
    *,
    plan: Plan,
    mermaid: Annotated[bool, typer.Option("--mermaid", help="Print a Mermaid flowchart.")] = False,
    json: Json = False,
    remote: Remote,
    store: StoreFlag = None,
    options: EngineOptions,
) -> None:
    """Check a graph, and print its layers or its faults.

    With no server named, an embedded engine checks it. Exits 0 if it is valid, and 2 if not.
    """
    if mermaid and json:
        raise UsageError("--mermaid and --json exclude each other")
    source = plan.read()
    with TemporaryStore() as temporary:
        async with Target.of_plan(plan, remote, store, options, temporary).connect() as client:
            validation = await client.validate(**source)
    with faults_as_json(json):
        if not validation.valid:
            raise InvalidGraphError(validation.faults)
    if json:
        terminal.write_json(validation)
    else:
        terminal.write_lines((diagrams.mermaid if mermaid else diagrams.outline)(validation.layers))


async def submit(
    *, plan: Plan, request_id: RequestId = None, json: Json = False, remote: Remote
) -> None:
    """Start a run on a server, and print its id."""
    async with remote.client() as client:
        with faults_as_json(json):
            run = await client.submit(**plan.read(), request_id=request_id)
    if json:
        terminal.write_json({"run_id": run.id, "status": run.status})
    else:
        terminal.write_lines([run.id])
