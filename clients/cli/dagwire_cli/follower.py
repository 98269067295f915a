"""Starts or acts on a run, follows it as `dagwire run` does, and reports its outcome."""

import dataclasses
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Annotated

import msgspec
import typer

import dagwire
from dagwire import Approval, RunDetails
from dagwire_cli import terminal
from dagwire_cli.engine import Target
from dagwire_cli.exits import ExitCode, faults_as_json
from dagwire_cli.interrupts import Interrupts
from dagwire_cli.monitor import RunMonitor
from dagwire_cli.options import Json
from dagwire_cli.temporary_store import TemporaryStore
from dagwire_cli.views import approvals, reports
from dagwire_cli.views.text import for_shell, spent

_DRY_RUN = "dagwire.dry_run"
"""The label that the engine gives a dry run."""
_EXIT_CODES = {"completed": ExitCode.OK, "waiting": ExitCode.WAITING, "paused": ExitCode.WAITING}


def write_status(run_id: str, status: str, json: bool) -> None:
    if json:
        terminal.write_json({"run_id": run_id, "status": status})
    else:
        terminal.write_lines([f"run {run_id} {status}"])


@dataclasses.dataclass(frozen=True, kw_only=True)
class RunFollower:
    """The options that the commands which start or continue a run share, and their behaviour."""

    watch: Annotated[bool, typer.Option("--watch", help="Follow the run, as `run` does.")] = False
    json: Json = False
    target: Target

    async def start(
        self,
        start: Callable[[dagwire.AsyncClient], Awaitable[dagwire.Run]],
        temporary: TemporaryStore | None = None,
    ) -> ExitCode:
        """Make a new run. One that comes with a `temporary` store needs no earlier store."""
        async with (
            self.target.connect(create=temporary is not None) as client,
            self._interrupts(client, owns_run=self._follows) as interrupts,
        ):
            with faults_as_json(self.json):
                started = await start(client)
            if temporary is None or self.target.store != temporary.path:
                self.target.save_policy(started.id)
            if not self._follows:
                write_status(started.id, started.status, self.json)
                return ExitCode.OK
            interrupts.set_run(started.id)
            run, requests = await self._follow(client, started.id, after=0)

        target = self.target
        is_needed = not run.ended_at or _gives_file(run)
        if temporary is not None and target.store == temporary.path and is_needed:
            # Only now that the engine has stopped can nothing happen that the copy would miss.
            target = dataclasses.replace(target, store=temporary.keep(run.id))
            target.save_policy(run.id)
        return self._report(
            run, requests, target, stays=not temporary or target.store != temporary.path
        )

    async def act(
        self, run_id: str, action: Callable[[dagwire.AsyncClient], Awaitable[str]]
    ) -> ExitCode:
        """Act on a run that exists. On a server it may be anyone's, so Ctrl-C leaves it alone."""
        async with (
            self.target.connect() as client,
            self._interrupts(client, owns_run=self.target.is_embedded) as interrupts,
        ):
            if not self._follows:
                write_status(run_id, await action(client), self.json)
                return ExitCode.OK
            before = await client.get(run_id, nodes=False)
            refused = False
            try:
                await action(client)
            except (dagwire.ConflictError, dagwire.PermissionDeniedError) as refusal:
                # Even a refusal loads the run, and what came due meanwhile must not be cut off.
                now = await client.get(run_id, nodes=False)
                moved = now.status == "running" or now.last_sequence > before.last_sequence
                if not (self.target.is_embedded and moved):
                    raise
                terminal.write_errors([f"dagwire: {refusal}"])
                refused = True
            interrupts.set_run(run_id)
            run, requests = await self._follow(client, run_id, after=before.last_sequence)
        code = self._report(run, requests, self.target)
        return ExitCode.FAILED if refused else code

    @property
    def _follows(self) -> bool:
        """An embedded engine ends with the command, so its run is always followed."""
        return self.watch or self.target.is_embedded

    def _interrupts(self, client: dagwire.AsyncClient, *, owns_run: bool) -> Interrupts:
        return Interrupts(client, owns_run=owns_run, owns_engine=self.target.is_embedded)

    async def _follow(
        self, client: dagwire.AsyncClient, run_id: str, after: int
    ) -> tuple[RunDetails, list[Approval]]:
        """Give all that `_report` needs: the run where it stopped, and its open requests."""
        embedded = self.target.is_embedded
        try:
            run = await RunMonitor(client, run_id, after=after, is_private=embedded).follow(
                self.json
            )
        except OSError:  # The pipe or the terminal has closed.
            if embedded:  # The run cannot outlive this process, so let it clean up.
                with suppress(dagwire.ConflictError):
                    await client.cancel(run_id, reason="its output was closed")
                await client.wait(run_id)
            raise
        if not run.ended_at:
            return run, [request async for request in client.approvals(run_id)]
        needs_nodes = not self.json and (run.status != "completed" or _DRY_RUN in run.labels)
        return (await client.get(run_id) if needs_nodes else run), []

    def _report(
        self, run: RunDetails, requests: list[Approval], target: Target, *, stays: bool = True
    ) -> ExitCode:
        """`stays` says that the run's store outlives the command."""
        if not run.ended_at:
            terminal.write_errors(approvals.how_to_go_on(run, requests, target.flags()))
        if self.json:
            terminal.write_json(run.to_dict())
        else:
            _write_outcome(run)
        if run.status == "failed" and target.is_embedded and stays and not self.json:
            again = for_shell("dagwire", "retry", run.id, *target.flags())
            terminal.write_errors([f"to go on from the failure: {again}"])
        if target.is_embedded and stays and _gives_file(run):
            fetch = for_shell("dagwire", "download", "ID", "PATH", "--store", str(target.store))
            terminal.write_errors([f"to get a file of the output: {fetch}"])
        return _EXIT_CODES.get(run.status, ExitCode.FAILED)


def _gives_file(run: RunDetails) -> bool:
    return b'"$blob":' in msgspec.json.encode(run.output)


def _write_outcome(run: RunDetails) -> None:
    if run.status == "completed":
        terminal.write_json(run.output)
    elif run.ended_at:
        terminal.write_errors(reports.failure_report(run))
    if run.ended_at and _DRY_RUN in run.labels:
        terminal.write_errors(reports.path(run))
    if run.usage:
        terminal.write_errors([f"usage: {spent(run.usage)}"])
