"""Regular expressions, by RE2: they match in linear time, whoever wrote them."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from dagwire_server.expr.errors import SourceError
from dagwire_server.limits import PATTERN_CHARS, PATTERN_MEMORY, over_limit
from dagwire_server.values import shorten

_CACHED_PATTERNS = 128


class PatternError(ValueError):
    """The message may quote the pattern."""


class LongPatternError(PatternError):
    """The message has only its length."""


def matcher(pattern: str, *, whole: bool = False) -> Callable[[str], bool]:
    if len(pattern) > PATTERN_CHARS:
        raise LongPatternError(over_limit("its length", len(pattern), PATTERN_CHARS, "fixed"))
    compiled = _compile(pattern)
    find = compiled.fullmatch if whole else compiled.search
    # Given bytes, RE2 does not have to translate the offsets of a match.
    return lambda text: find(text.encode()) is not None


def check_pattern(pattern: str, offset: int) -> None:
    """Refuse a pattern that is written out in an expression, before anything runs."""
    try:
        matcher(pattern)
    except PatternError as error:
        hint = "patterns have RE2's syntax, with no lookaround and no backreferences"
        raise SourceError(f"invalid pattern ({error})", offset, hint) from None


@lru_cache(_CACHED_PATTERNS)
def _compile(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = PATTERN_MEMORY
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise PatternError(shorten(error.args[0].decode(errors="replace"), 200)) from None
