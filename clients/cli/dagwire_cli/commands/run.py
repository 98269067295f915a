"""`dagwire run`."""

from pathlib import Path
from typing import Annotated

from dagwire_cli.conducting import Conductor
from dagwire_cli.engine import EngineOptions, Remote, Target
from dagwire_cli.exits import ExitCode
from dagwire_cli.options import Json, Plan, RequestId, setting
from dagwire_cli.scratch import ScratchStore


async def run(
    *,
    plan: Plan,
    request_id: RequestId = None,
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
    if the run waits for a person or is paused.
    """
    source = plan.read()
    with ScratchStore() as scratch:
        target = Target.of_plan(plan, remote, store, options, scratch)
        conductor = Conductor(watch=True, json=json, target=target)
        return await conductor.start(
            lambda client: client.submit(**source, request_id=request_id), scratch
        )
