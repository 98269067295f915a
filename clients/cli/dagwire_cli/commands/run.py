"""`dagwire run`."""

import sys
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, TextIO

import dagwire
from dagwire_cli import terminal
from dagwire_cli.commands.graphs import faults_as_json
from dagwire_cli.engine import EngineOptions, Remote, connect
from dagwire_cli.exits import ExitCode
from dagwire_cli.interrupts import Interrupts
from dagwire_cli.options import Json, Plan, RequestId, setting
from dagwire_cli.views import reports
from dagwire_cli.views.lines import EventLines

_ENDINGS = ("workflow_completed", "workflow_failed", "workflow_cancelled")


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

    With no server named, an embedded engine runs it in the current folder. Ctrl-C cancels the run
    and lets its `finally` nodes finish; a second Ctrl-C cancels those too.

    Exits 0 if the run completed, 1 if it failed or was cancelled, and 2 if the graph is invalid.
    """
    graph, input = plan.read()
    embedded = not remote.server
    screen = sys.stderr if json else terminal.claim_stdout()

    async with (
        connect(remote, options, store) as client,
        Interrupts(client, owns_engine=embedded) as interrupts,
    ):
        with faults_as_json(json):
            run_id = (await client.submit(graph, input, request_id)).id
        interrupts.aim_at(run_id)

        if terminal.is_interactive(screen):
            ending = await _show_live(client, run_id, screen)
        elif json:
            ending = await _wait(client, run_id)
        else:
            try:
                ending = await _show_lines(client, run_id)
            except BrokenPipeError:
                if embedded:  # The run cannot outlive this process, so let it clean up.
                    interrupts.interrupt("its output was closed")
                    await _wait(client, run_id)
                raise

        completed = ending.kind == "workflow_completed"
        if json:
            terminal.write_json((await client.get(run_id)).to_dict())
        elif completed:
            terminal.write_json(ending.output)
        else:
            terminal.write_errors(reports.account(await client.get(run_id)))
    return ExitCode.OK if completed else ExitCode.FAILED


async def _wait(client: "dagwire.AsyncClient", run_id: str) -> dagwire.Event:
    """This and the two below follow a run, and give its last event."""
    return [event async for event in client.watch(run_id, kinds=_ENDINGS)][-1]


async def _show_lines(client: "dagwire.AsyncClient", run_id: str) -> dagwire.Event:
    lines = EventLines(with_run_id=False)
    async with aclosing(client.watch_batches(run_id)) as batches:
        async for events, _ in batches:
            terminal.write_lines(lines.describe(events))
    return events[-1]


async def _show_live(client: "dagwire.AsyncClient", run_id: str, screen: TextIO) -> dagwire.Event:
    from dagwire_cli.views.board import Board
    from dagwire_cli.views.live import showing

    board = Board(await client.get(run_id))
    async with showing(board, screen), aclosing(client.watch(run_id)) as events:
        async for event in events:
            board.apply(event)
    return event
