"""What passes between the executor, the fork server and an attempt's process. All is pickled."""

import pickle
from typing import NamedTuple

from dagwire.execution.frames import frame
from dagwire.execution.reports import Inputs
from dagwire_server.base.limits import Limits
from dagwire_server.core.commands import Launch


class Setup(NamedTuple):
    """The fork server's standard input. After it, each socket that it is sent asks for a fork."""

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


class Job(NamedTuple):
    """All that an attempt's process is sent. It sends Reports and LogRecords, until EOF."""

    run_id: str
    launch: Launch
    inputs: Inputs
    limits: Limits


def framed(message: object) -> bytes:
    return frame(pickle.dumps(message))
