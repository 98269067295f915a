"""What passes between the executor, the fork server and an attempt's process. All is pickled."""

import contextlib
import pickle
import socket
import threading
from collections.abc import Callable
from typing import NamedTuple

from dagwire.execution.frames import frame
from dagwire.execution.limits import AttemptLimits
from dagwire.execution.reports import Inputs, Job


class Setup(NamedTuple):
    """The fork server's standard input. After it, two sockets sent together ask for a fork."""

    plugins: tuple[str, ...]
    path: list[str]
    variables: dict[str, str]
    """The parent's `os.environ`, in which a plugin finds more than a process inherits."""


class Forked(NamedTuple):
    pid: int


class NotForked(NamedTuple):
    why: str


class Exited(NamedTuple):
    pid: int
    code: int


class JobRequest(NamedTuple):
    """All that an attempt's process is sent. It sends Reports and LogRecords, until EOF."""

    run_id: str
    launch: Job
    inputs: Inputs
    limits: AttemptLimits


def framed(message: object) -> bytes:
    return frame(pickle.dumps(message))


def sender(channel: socket.socket) -> Callable[[object], None]:
    """Any thread may call it. It ignores a closed socket, which the caller's reader will notice."""
    lock = threading.RLock()

    def send(message: object) -> None:
        with lock, contextlib.suppress(OSError):
            channel.sendall(framed(message))

    return send
