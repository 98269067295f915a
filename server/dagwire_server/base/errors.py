"""The ways in which the server says no. The API turns each into a status."""


class StartupError(Exception):
    """The server cannot start. The message is one line, for the operator."""


class RefusedError(Exception):
    """A request was refused, and changed nothing."""

    reason: str


class InvalidRequestError(RefusedError):
    reason = "INVALID_REQUEST"


class NotFoundError(RefusedError):
    reason = "NOT_FOUND"


class WrongStateError(RefusedError):
    reason = "WRONG_STATE"


class RequestIdReusedError(RefusedError):
    reason = "REQUEST_ID_REUSED"


class CursorOutOfRangeError(RefusedError):
    reason = "CURSOR_OUT_OF_RANGE"


class OverloadedError(RefusedError):
    reason = "OVERLOADED"


class UnavailableError(RefusedError):
    """The one refusal whose request may yet take effect. Sending it again is safe."""

    reason = "UNAVAILABLE"


class NotPermittedError(RefusedError):
    reason = "NOT_PERMITTED"


class UnauthenticatedError(RefusedError):
    reason = "UNAUTHENTICATED"
