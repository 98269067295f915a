"""The two ways in which an expression fails: when it is read, and when it is evaluated."""

from dagwire_server.base.values import Json, Location, quote, shorten


class ExpressionSyntaxError(Exception):
    """The text is refused. `hint` says how to repair it, `location` where in a template it is."""

    def __init__(
        self, message: str, hint: str, reason: str = "INVALID_EXPRESSION", location: Location = ()
    ) -> None:
        super().__init__(message)
        self.message = message
        self.hint = hint
        self.reason = reason
        self.location = location

    def at(self, location: Location) -> ExpressionSyntaxError:
        """A copy, which has no traceback to keep the parser's frames alive."""
        return ExpressionSyntaxError(self.message, self.hint, self.reason, location)


class SourceError(Exception):
    """A syntax error on its way up to the caller that holds the whole text."""

    def __init__(self, what: str, offset: int, hint: str) -> None:
        super().__init__(what)
        self.offset = offset
        self.hint = hint

    def within(self, text: str) -> ExpressionSyntaxError:
        message = f"{self} at column {self.offset + 1} of {quote(text)}"
        return ExpressionSyntaxError(shorten(message), shorten(self.hint))


class EvaluationError(Exception):
    """The expression has no value. Messages name paths, keys and kinds, but never a value."""

    reason = "EXPRESSION_ERROR"


class MissingError(EvaluationError):
    """A path leads nowhere: the one error that `??` and `exists()` absorb."""


class OverLimitError(EvaluationError):
    reason = "LIMIT_EXCEEDED"


_KINDS = {
    type(None): "null",
    bool: "a boolean",
    int: "a number",
    float: "a number",
    str: "a string",
    list: "a list",
    dict: "an object",
}


def kind_of(value: Json) -> str:
    """What a message may say of a value, which could be a secret."""
    return _KINDS.get(type(value)) or getattr(value, "kind", "not JSON")
