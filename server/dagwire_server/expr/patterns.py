"""Regular expressions, by RE2: they match in linear time, whoever wrote them."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from dagwire_server.base.limits import PATTERN_CHARS, PATTERN_MEMORY, over_limit
from dagwire_server.base.values import shorten
from dagwire_server.expr.errors import SourceError

_CACHED_PATTERNS = 128
# Quoted text, escapes and classes are matched only to be passed over.
_DOT = re.compile(
    r"\\Q.*?(?:\\E|\Z)|\\.|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]])*+\]?|(\.)", re.DOTALL
)
_DOT_MATCHES_ALL = re.compile(r"(?<!\\)\(\?[imU]*s[imU]*[:)]")


class PatternError(ValueError):
    """The message may quote the pattern."""


class LongPatternError(PatternError):
    """The message has only its length."""


def matcher(pattern: str, *, whole: bool = False, i_regexp: bool = False) -> Callable[[str], bool]:
    """In an I-Regexp (RFC 9485) a dot matches neither line ending. RE2's matches a return."""
    if len(pattern) > PATTERN_CHARS:
        raise LongPatternError(over_limit("its length", len(pattern), PATTERN_CHARS, "fixed"))
    compiled = _compile(pattern, i_regexp)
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
def _compile(pattern: str, i_regexp: bool) -> Any:
    import re2

    if i_regexp and not _DOT_MATCHES_ALL.search(pattern):
        pattern = _DOT.sub(lambda found: r"[^\n\r]" if found[1] else found[0], pattern)
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    options.max_mem = PATTERN_MEMORY
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        raise PatternError(shorten(error.args[0].decode(errors="replace"), 200)) from None
