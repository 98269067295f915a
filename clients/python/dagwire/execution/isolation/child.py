"""An attempt's own process: it runs the handler by the usual executor, and ends with it."""

import asyncio
import contextlib
import faulthandler
import logging
import os
import pickle
import socket
import sys
import threading

import uvloop
from msgspec.structs import replace

from dagwire.execution.executor import LocalExecutor
from dagwire.execution.frames import kill_group, leave_signals_to_the_parent, read_frame
from dagwire.execution.handlers import log_stray_error
from dagwire.execution.isolation.logs import ForwardingHandler
from dagwire.execution.isolation.messages import Job, framed
from dagwire.execution.reports import AttemptEnded, AttemptStopped, Failure, Report
from dagwire_server.base.values import quote
from dagwire_server.nodes.registry import Registry


def run_job(registry: Registry, line: socket.socket) -> None:
    leave_signals_to_the_parent()
    faulthandler.enable()
    line.setblocking(True)
    with line.makefile("rb") as stream:
        content = read_frame(stream)
    if content:
        uvloop.run(_run(registry, pickle.loads(content), line))


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(Exception):
            stream.flush()


async def _run(registry: Registry, job: Job, line: socket.socket) -> None:
    launch = replace(job.launch, inputs=lambda: job.inputs)
    kind = registry.catalogue.get(launch.type)

    sending = threading.RLock()

    def send(news: Report | logging.LogRecord) -> None:
        with sending, contextlib.suppress(OSError):
            line.sendall(framed(news))

    def report(news: Report) -> None:
        if isinstance(news, AttemptEnded) and kind:
            news.code_version = kind.code_version  # The plugin may have changed on disk.
        send(news)
        if isinstance(news, (AttemptEnded, AttemptStopped)):
            flush_output()
            if isinstance(news, AttemptEnded) and news.lingers:
                kill_group(os.getpid())
            os._exit(0)

    def wait_for_hang_up() -> None:
        with contextlib.suppress(OSError):
            line.recv(1)
        loop.call_soon_threadsafe(hung_up.set)

    if not kind:
        failure = Failure("NOT_ALLOWED", f"no plugin defines {quote(launch.type)} any longer")
        report(AttemptEnded(launch.node_id, launch.attempt, failure=failure))
        return
    loop, hung_up = asyncio.get_running_loop(), asyncio.Event()
    logging.root.handlers = [ForwardingHandler(send)]
    loop.set_exception_handler(log_stray_error)
    execution = LocalExecutor(registry, job.limits).launch(job.run_id, launch, report)
    # In a thread, since the loop would make the socket non-blocking, and reports must block.
    threading.Thread(target=wait_for_hang_up, name="dagwire-lifeline", daemon=True).start()
    await hung_up.wait()
    execution.abort()
    await asyncio.sleep(kind.unwind_seconds)
    kill_group(os.getpid())
