"""A `ProcessHost`'s child. Its arguments are the numbers of its sockets: orders, reports, files."""

import asyncio
import os
import pickle
import socket
import sys
import threading

from dagwire.execution.errors import SetupError
from dagwire.execution.files.relay import RelayedFiles
from dagwire.execution.frames import FrameReader, frame, leave_signals_to_the_parent
from dagwire.execution.loops import run_handler_loop
from dagwire.v1 import worker_pb2 as pb
from dagwire.worker.host import served_types
from dagwire.worker.process_host import HostSettings
from dagwire.worker.runner import Runner


def main() -> None:
    orders, reports, files = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    orders.set_inheritable(False)
    reports.set_inheritable(False)
    settings: HostSettings = pickle.load(sys.stdin.buffer)
    _end_with_the_worker()
    relayed = RelayedFiles(files)
    try:
        registry = settings.load()
    except SetupError as error:
        reports.sendall(frame(pickle.dumps(error)))
        return
    leave_signals_to_the_parent()
    reports.sendall(frame(pickle.dumps(served_types(registry))))

    def send(report: pb.WorkRequest) -> None:
        reports.sendall(frame(report.SerializeToString()))

    run_handler_loop(_run(Runner(registry, settings.limits, relayed, send), orders))


async def _run(runner: Runner, orders: socket.socket) -> None:
    """Run until the worker closes the socket."""
    reader = FrameReader(lambda content: runner.apply(pb.WorkResponse.FromString(content)))
    await asyncio.get_running_loop().create_connection(lambda: reader, sock=orders)
    await reader.closed.wait()
    await runner.stop()


def _end_with_the_worker() -> None:
    """Stdin closes when the worker dies, and a thread sees that even if the loop is blocked."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def watch() -> None:
        os.read(lifeline, 1)
        os._exit(1)

    threading.Thread(target=watch, name="dagwire-lifeline", daemon=True).start()


if __name__ == "__main__":
    main()
