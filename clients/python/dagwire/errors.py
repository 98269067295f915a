"""What a call can raise. A run that fails is a result, and is never raised."""

from collections.abc import Sequence

import msgspec

_NOTED_FAULTS = 20


class DagwireError(Exception):
    """A call did not succeed. `reason` is stable, for programs; `message` is for people."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message, reason)
        self.message = message
        self.reason = reason

    def __str__(self) -> str:
        return self.message


class InvalidRequestError(DagwireError):
    """The request is wrong in itself, so sending it again cannot help."""


class Fault(msgspec.Struct, frozen=True):
    """One thing that is wrong with a graph, where it is, and how to repair it."""

    reason: str
    field: str
    message: str
    hint: str


class InvalidGraphError(InvalidRequestError):
    """The graph or its input was refused. The message and the reason are the first fault's."""

    def __init__(self, faults: Sequence[Fault], complete: bool = True) -> None:
        super().__init__(faults[0].message, faults[0].reason)
        self.faults = list(faults)
        self.complete = complete
        """A status may lack the room for every fault. The clients then fetch the rest."""
        self.args = (self.faults,)  # What pickle calls the class with.
        # A traceback shows these, while the message stays the first fault's own words.
        self.__notes__ = [f"{f.field}: {f.message} ({f.hint})" for f in self.faults[:_NOTED_FAULTS]]


class NotFoundError(DagwireError):
    """There is no such run, node, template, schedule, type or token."""


class ConflictError(DagwireError):
    """The run's state does not allow the request, or its request id was used for another."""


class AuthenticationError(DagwireError):
    """The token is missing, wrong or revoked."""


class PermissionDeniedError(DagwireError):
    """The token lacks the role, or the person who answered a request may not."""


class OverloadedError(DagwireError):
    """The server had too much unfinished work for as long as the client kept asking."""


class UnavailableError(DagwireError):
    """The server cannot be reached. A request that was under way may still take effect."""


class MaskedGraphWarning(UserWarning):
    """A run's graph has "***" in place of a secret, so it would not do the same again."""
