"""Its arguments are the descriptors of two sockets: for orders, and for reports."""

import os
import pickle
import socket
import sys
import threading

import uvloop

from dagwire.execution.frames import frame, leave_signals_to_the_parent
from dagwire_server.base import logs
from dagwire_server.base.errors import StartupError
from dagwire_server.boot import tuning
from dagwire_server.worker.host.offer import served_registry, served_type
from dagwire_server.worker.host.runner import Runner
from dagwire_server.worker.wire import HostSettings


def main() -> None:
    orders, reports = (socket.socket(fileno=int(number)) for number in sys.argv[1:])
    orders.set_inheritable(False)
    reports.set_inheritable(False)
    settings: HostSettings = pickle.load(sys.stdin.buffer)
    _end_with_the_worker()
    logs.log_as_json(None)
    try:
        registry = served_registry(settings)
    except StartupError as error:
        reports.sendall(frame(pickle.dumps(error)))
        return
    leave_signals_to_the_parent()
    tuning.allow_open_files()
    tuning.tune_interpreter()
    reports.sendall(frame(pickle.dumps(list(map(served_type, registry.catalogue.values())))))
    uvloop.run(Runner(registry, settings.limits, reports).run(orders))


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
