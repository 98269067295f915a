"""What goes wrong before any handler can run."""

from dagwire.errors import DagwireError


class SetupError(DagwireError):
    """The handlers cannot be loaded, or cannot be given a process. The message is one line."""

    def __init__(self, message: str, reason: str = "SETUP_FAILED") -> None:
        super().__init__(message, reason)
