"""Faults that stop a text from being read at all."""

import sys

from dagwire_server.base.limits import Limits


class UnreadableError(Exception):
    def __init__(self, message: str, hint: str, reason: str = "INVALID_DOCUMENT") -> None:
        self.message, self.hint, self.reason = message, hint, reason


def too_deep(limits: Limits) -> UnreadableError:
    message = f"the nesting is over the limit of {limits.json_depth:,} (json_depth)"
    return UnreadableError(message, "flatten the value", "LIMIT_EXCEEDED")


def integer_too_long() -> UnreadableError:
    message = f"an integer is over the limit of {sys.get_int_max_str_digits():,} digits"
    return UnreadableError(message, "pass it as a string", "LIMIT_EXCEEDED")
