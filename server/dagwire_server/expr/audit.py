"""Finds the parts of a query that fit none of the data, where RFC 9535 selects nothing in silence.

A part that fits only some values is sound: lists often mix kinds and have optional members.
"""

from collections.abc import Callable
from difflib import get_close_matches
from itertools import islice

from dagwire_server.base.values import Json, quote
from dagwire_server.expr import hints
from dagwire_server.expr.budget import Budget
from dagwire_server.expr.errors import EvaluationError, MissingError, kind_of
from dagwire_server.expr.paths import describe, mistaken_step
from dagwire_server.expr.scope import Scope

type Explain = Callable[[list[Json], bool], EvaluationError | None]
"""Takes some values that a part did not fit, and whether the query selected anything."""

_SAMPLES = 20
_COMPARED_KEYS = 50
_NAME_CHARS = 64


class Audit:
    """One evaluation of a query. Each part is known by the function that explains its misfits."""

    __slots__ = ("_fitted", "_misfits", "budget", "scope")

    def __init__(self, scope: Scope, budget: Budget) -> None:
        self.scope = scope
        self.budget = budget
        self._fitted: set[Explain] = set()
        self._misfits: dict[Explain, list[Json]] = {}

    def fit(self, part: Explain) -> None:
        self._fitted.add(part)

    def misfit(self, part: Explain, value: Json) -> None:
        """Null is how data says that it has nothing, so it is held against no part."""
        if value is not None and len(samples := self._misfits.setdefault(part, [])) < _SAMPLES:
            samples.append(value)

    def mistake(self, *, selected: bool) -> EvaluationError | None:
        for part, samples in self._misfits.items():
            if part not in self._fitted and (error := part(samples, selected)):
                return error
        return None


def no_member(name: str, *, searches: bool, secret: bool) -> Explain:
    """A descent `searches`, and may well find nothing."""

    def explain(samples: list[Json], selected: bool) -> EvaluationError | None:
        what = f"no item has {quote(name)}"
        objects = [value for value in samples if isinstance(value, dict)]
        if not (objects or searches) and (hint := mistaken_step(samples[0], name)):
            return EvaluationError(f"{what}: an item is {kind_of(samples[0])}; {hint}")
        keys = {key[:_NAME_CHARS]: key for each in objects for key in islice(each, _COMPARED_KEYS)}
        near = get_close_matches(name[:_NAME_CHARS], keys, n=1, cutoff=0.8)
        if (searches or selected) and not near:
            return None
        if near and not secret:
            what += f" (did you mean {quote(keys[near[0]])}?)"
        else:
            what += f": one {describe((objects or samples)[0], secret)}"
        if selected:
            return EvaluationError(f"{what}; if it is optional, test it with `count()` first")
        return MissingError(f"{what}; if all may lack it, add `?? []`")

    return explain


def wrong_container(selector: str) -> Explain:
    def explain(samples: list[Json], selected: bool) -> EvaluationError:
        if isinstance(samples[0], str):
            hint = hints.WHOLE_TEXT
        elif selector in ("an index", "a slice"):
            hint = f"it applies to each match; {hints.ONE_MATCH}"
        else:
            hint = "apply it to a list or an object"
        return EvaluationError(f"{selector} selects nothing from {kind_of(samples[0])}; {hint}")

    return explain


def wrong_operands(operator: str) -> Explain:
    def explain(samples: list[Json], selected: bool) -> EvaluationError:
        return unlike(operator, *samples[0])

    return explain


def unlike(operator: str, left: Json, right: Json) -> EvaluationError:
    hint = hints.UNCONVERTED
    if isinstance(left, list) != isinstance(right, list):
        hint = "to look inside a list, write `[?@.tags[?@ == 'a']]`"
    return EvaluationError(f'"{operator}" compares {kind_of(left)} with {kind_of(right)}; {hint}')


def wrong_argument(function: str, wanted: str) -> Explain:
    def explain(samples: list[Json], selected: bool) -> EvaluationError:
        return EvaluationError(f"{function}() takes {wanted}, not {kind_of(samples[0])}")

    return explain
