"""An attempt's own process: it runs the handler by the usual executor, and ends with it."""

import asyncio
import contextlib
import faulthandler
import os
import pickle
import socket
import sys
import threading

from msgspec.structs import replace

from dagwire.execution.executor import LocalExecutor
from dagwire.execution.files.relay import RelayedFiles
from dagwire.execution.frames import kill_group, leave_signals_to_the_parent, read_frame
from dagwire.execution.isolation.logs import forward_logs
from dagwire.execution.isolation.messages import JobRequest, sender
from dagwire.execution.loops import run_handler_loop
from dagwire.execution.registry import Registry
from dagwire.execution.reports import AttemptEnded, AttemptStopped, Failure, Report
from dagwire.execution.values import quote


def run_job(registry: Registry, channel: socket.socket, files: socket.socket) -> None:
    leave_signals_to_the_parent()
    faulthandler.enable()
    channel.setblocking(True)
    with channel.makefile("rb") as stream:
        content = read_frame(stream)
    if content:
        run_handler_loop(_run(registry, pickle.loads(content), channel, files))


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


async def _run(
    registry: Registry, job: JobRequest, channel: socket.socket, files: socket.socket
) -> None:
    launch = replace(job.launch, inputs=lambda: job.inputs)
    kind = registry.catalogue.get(launch.type)
    send = sender(channel)

    def report(message: Report) -> None:
        if isinstance(message, AttemptEnded) and kind:  # The plugin may have changed on disk.
            message.code_version = registry.handlers[launch.type].code_version
        send(message)
        if isinstance(message, (AttemptEnded, AttemptStopped)):
            flush_output()
            if isinstance(message, AttemptEnded) and message.lingers:
                kill_group(os.getpid())
            os._exit(0)

    def wait_for_hang_up() -> None:
        with contextlib.suppress(OSError):
            channel.recv(1)
        loop.call_soon_threadsafe(hung_up.set)

    if not kind:
        failure = Failure("NOT_ALLOWED", f"no plugin defines {quote(launch.type)} any longer")
        report(AttemptEnded(launch.node_id, launch.attempt, failure=failure))
        return
    loop, hung_up = asyncio.get_running_loop(), asyncio.Event()
    forward_logs(send)
    executor = LocalExecutor(registry, job.limits, RelayedFiles(files))
    execution = executor.launch(job.run_id, launch, report)
    # In a thread, since the loop would make the socket non-blocking, and reports must block.
    threading.Thread(target=wait_for_hang_up, name="dagwire-lifeline", daemon=True).start()
    await hung_up.wait()
    execution.abort()
    await asyncio.sleep(kind.unwind_seconds)
    kill_group(os.getpid())
