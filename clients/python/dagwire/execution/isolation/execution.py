"""An attempt that runs in a process of its own, as its executor sees it."""

import asyncio
import logging
import pickle
import socket
from collections.abc import Callable
from contextlib import closing

from msgspec.structs import replace

from dagwire.execution.context import LocalContext
from dagwire.execution.errors import SetupError
from dagwire.execution.executor import Execution, LocalExecutor, ignore
from dagwire.execution.files.relay import FileRelay
from dagwire.execution.frames import FrameReader, describe_exit, kill_group
from dagwire.execution.isolation.forkserver import ForkServer, Process
from dagwire.execution.isolation.logs import log_forwarded
from dagwire.execution.isolation.messages import JobRequest, framed
from dagwire.execution.reports import (
    AttemptEnded,
    AttemptSpent,
    AttemptStopped,
    AttemptStreamed,
    ErrorKind,
    Failure,
    Job,
    Report,
    interrupted,
    timed_out,
)

_TRANSIT_SECONDS = 1
"""The process times itself out. It gets this long to say so, unless its handler blocks it."""


class IsolatingExecutor(LocalExecutor):
    """Gives a process of its own to each attempt of a plugin that asks for one."""

    _server: ForkServer | None = None

    def launch(self, run_id: str, launch: Job, report: Callable[[Report], None]) -> Execution:
        if not launch.isolated or self.registry.catalogue[launch.type].is_builtin:
            return super().launch(run_id, launch, report)
        if not self._server or self._server.has_ended:
            self._server = ForkServer(self.registry.plugins)
        return _IsolatedExecution(self, self._server, run_id, launch, report)


class _IsolatedExecution:
    """Its last report waits until the process is gone, so its handler never lingers."""

    def __init__(
        self,
        local: LocalExecutor,
        server: ForkServer,
        run_id: str,
        launch: Job,
        report: Callable[[Report], None],
    ) -> None:
        self._launch = launch
        self._limits = local.limits
        self._files = local.files
        self._unwind_seconds = local.registry.catalogue[launch.type].unwind_seconds
        self._context = LocalContext(run_id, launch, report, local.limits)
        self._reader = FrameReader(self._receive)
        self._channel: asyncio.Transport | None = None
        self._process: Process | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._last: AttemptEnded | AttemptStopped | None = None
        self._was_killed = False
        self._task = self._context.loop.create_task(self._run(server))
        local.tasks.add(self._task)
        self._task.add_done_callback(local.tasks.discard)

    def abort(self) -> None:
        if self._context.cancelled:
            return
        self._context.cancelled = self._context.closed = True
        stopped = AttemptStopped(self._launch.node_id, self._launch.attempt)
        self._task.add_done_callback(lambda _: self._context.report(stopped))
        if not self._process:
            self._task.cancel()
        elif self._channel and not self._channel.is_closing():
            self._channel.write_eof()
            self._kill_after(self._unwind_seconds)

    def detach(self) -> None:
        self._context.report = ignore
        self.abort()

    async def _run(self, server: ForkServer) -> None:
        try:
            assert self._files
            with closing(FileRelay(self._files)) as relay:
                failure = await self._supervise(server, relay.childs_end)
        except (SetupError, OSError) as error:
            failure = interrupted(f"it could not be given a process: {error}", ErrorKind.CRASHED)
        finally:
            if self._channel:
                self._channel.abort()
            if self._timer:
                self._timer.cancel()
        context = self._context
        if not context.closed:
            context.end_streams()
            context.closed = True
            ending = self._last or AttemptEnded(context.node_id, context.attempt, failure=failure)
            context.report(replace(ending, lingers=False))

    async def _supervise(self, server: ForkServer, files: socket.socket) -> Failure:
        """Give how the attempt has failed, unless its process has said how it ended."""
        launch, loop = self._launch, self._context.loop
        ours, theirs = socket.socketpair()
        with theirs, files:
            self._channel, _ = await loop.create_connection(lambda: self._reader, sock=ours)
            self._process = process = await server.fork(theirs, files)
        # Secrets are masked here, so the process knows only those in its params.
        job = Job(**{name: getattr(launch, name) for name in Job.__struct_fields__})
        bare = replace(job, inputs=dict, secrets=None, isolated=False)
        if not self._channel.is_closing():
            self._channel.write(
                framed(JobRequest(self._context.run_id, bare, launch.inputs(), self._limits))
            )
        if launch.timeout_ms:
            self._kill_after(launch.timeout_ms / 1000 + self._unwind_seconds + _TRANSIT_SECONDS)
        code = await asyncio.shield(process.exit_code)
        if not self._last:
            await self._reader.wait_for_rest()
        if not self._last:
            kill_group(process.pid)  # Nobody is left to end what the handler has started.
        if self._was_killed:
            return timed_out(launch.timeout_ms)
        return interrupted(f"the handler's process {describe_exit(code)}", ErrorKind.CRASHED)

    def _kill_after(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self._context.loop.call_later(seconds, self._kill)

    def _kill(self) -> None:
        if self._process and not self._process.exit_code.done():
            self._was_killed = True
            kill_group(self._process.pid)

    def _receive(self, content: bytes) -> None:
        report: Report | logging.LogRecord = pickle.loads(content)
        if isinstance(report, logging.LogRecord):
            log_forwarded(report)
        elif isinstance(report, (AttemptEnded, AttemptStopped)):
            self._last = report
        elif isinstance(report, AttemptStreamed):
            self._context.send_masked(report.channel, report.text)
        elif isinstance(report, AttemptSpent) or not self._context.closed:
            self._context.report(report)
