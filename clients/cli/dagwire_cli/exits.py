"""The ways in which a command ends."""

from enum import IntEnum


class ExitCode(IntEnum):
    OK = 0
    FAILED = 1
    """A run failed or was cancelled, or the command could not do its work."""
    INVALID = 2
    """The graph, its input or the command line is wrong."""
    INTERRUPTED = 130
    PIPE_CLOSED = 141


class UsageError(Exception):
    """The command line is wrong. The message is one line."""
