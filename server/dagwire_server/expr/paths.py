"""Paths: the names and indexes that they start with, and the walk along those."""

import re
from collections.abc import Sequence
from itertools import islice

from dagwire_server.base.values import Json, quote, shorten
from dagwire_server.expr import hints
from dagwire_server.expr.budget import Budget, Evaluator
from dagwire_server.expr.errors import EvaluationError, MissingError, kind_of
from dagwire_server.expr.scope import Scope
from dagwire_server.expr.tokens import NAME, STRING, Token, read_string

type Step = str | int

_STEP = re.compile(rf"\.({NAME})|\[\s*(?:({STRING})|(0|-?[1-9][0-9]{{0,14}}))\s*\]")
# Strings and numbers are matched only to be passed over.
_DOTTED_NAME = re.compile(rf"{STRING}|[0-9][0-9.]*|(?:(\.\.)|\.)({NAME})")
_PLAIN_NAME = re.compile(NAME)
_SIZE_NAMES = ("length", "len", "size", "count")
_LIST_ENDS = {"first": "0", "last": "-1"}
_LISTED_KEYS = 20
_LISTED_KEY_CHARS = 60


def split_path(token: Token) -> tuple[str, list[Step], str]:
    """The root, the steps that each lead to one value, and the rest, which may select many."""
    text = token.text
    if "[" not in text and "*" not in text and ".." not in text:
        root, *names = text.split(".")
        return root, [*names], ""
    root = text[: min(at for at in (text.find("."), text.find("[")) if at >= 0)]
    steps: list[Step] = []
    end = len(root)
    while match := _STEP.match(text, end):
        name, string, index = match.groups()
        steps.append(read_string(string, token.offset + end) if string else name or int(index))
        end = match.end()
    return root, steps, text[end:]


def bracket_names(segments: str) -> str:
    """`.a-b` as `['a-b']`, since our dotted names are wider than RFC 9535's."""
    return _DOTTED_NAME.sub(lambda m: f"{m[1] or ''}['{m[2]}']" if m[2] else m[0], segments)


def walk(
    start: Evaluator, origin: Sequence[Step], steps: Sequence[Step], secret: bool
) -> Evaluator:
    """Follow `steps` from the value of `start`, which messages call `origin`.

    The keys along a `secret` path may be part of a secret, so no message lists them.
    """
    if not steps:
        return start

    def evaluate(scope: Scope, budget: Budget) -> Json:
        value = start(scope, budget)
        for taken, step in enumerate(steps):
            try:
                if not isinstance(value, str):
                    value = value[step]
                    continue
            except LookupError, TypeError:
                pass
            path, reached = _spell(*origin, *steps), _spell(*origin, *steps[:taken])
            message = f"{path} is missing: {reached} {describe(value, secret)}"
            if scope.is_strict and (hint := mistaken_step(value, step, reached)):
                raise EvaluationError(f"{message}; {hint}")
            raise MissingError(message)
        return value

    return evaluate


def mistaken_step(value: Json, step: Step, path: str = "...") -> str:
    """What to write, if a step failed though what it is after is there. No default hides that."""
    if isinstance(value, (str, list)) and step in _SIZE_NAMES and not _in_items(value, step):
        return f"write `length({path})`"
    if isinstance(value, str):
        text = value.strip()
        if text[:1] + text[-1:] == ("[]" if isinstance(step, int) else "{}"):
            return f"to read it as JSON, write `from_json({path}){_spell_step(step)}`"
        if isinstance(step, int):
            return hints.WHOLE_TEXT
    elif isinstance(value, list) and isinstance(step, str):
        if _in_items(value, step):
            return f"write `{path}[*]{_spell_step(step)}`, or `{path}[0]{_spell_step(step)}`"
        if step in _LIST_ENDS or step.isdecimal():
            return f"write `{path}[{_LIST_ENDS.get(step, step)}]`"
    return ""


def _in_items(value: Json, step: Step) -> bool:
    return bool(value) and isinstance(value[0], dict) and step in value[0]


def _spell(root: Step, *steps: Step) -> str:
    return shorten(f"{root}{''.join(map(_spell_step, steps))}", 512)


def _spell_step(step: Step) -> str:
    if isinstance(step, int):
        return f"[{step}]"
    return f".{step}" if _PLAIN_NAME.fullmatch(step) else f"[{quote(step)}]"


def describe(value: Json, secret: bool) -> str:
    if isinstance(value, list):
        return f"is a list of length {len(value):,}"
    if not isinstance(value, dict):
        return f"is {kind_of(value)}"
    if secret:
        return "has no such key"
    if not value:
        return "is an empty object"
    keys = ", ".join(quote(shorten(key, _LISTED_KEY_CHARS)) for key in islice(value, _LISTED_KEYS))
    more = len(value) - _LISTED_KEYS
    return f"has the keys {keys}" + (f" and {more:,} more" if more > 0 else "")
