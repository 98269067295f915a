"""The ways in which a command ends."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

from dagwire import InvalidGraphError
from dagwire_cli import terminal


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    """A run failed or was cancelled, or the command could not do its work."""
    INVALID = 2
    """The graph, its input or the command line is wrong."""
    WAITING = 3
    """The run waits for a person or for more nodes, or is paused."""
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class UsageError(Exception):
    """The command line is wrong. The message is one line."""


@contextmanager
def faults_as_json(wanted: bool) -> Iterator[None]:
    """Also give a refused graph's faults on stdout, for the program that reads it."""
    try:
        yield
    except InvalidGraphError as error:
        if wanted:
            terminal.write_json({"faults": error.faults})
        raise
