"""What is wrong with a graph, worded so that a model can repair it in one round."""

import difflib
from collections.abc import Callable, Collection
from typing import NamedTuple

from dagwire_server.base.errors import RefusedError
from dagwire_server.base.values import Location, format_location, quote, shorten

_PASS_OF_REASON = {
    "INVALID_DOCUMENT": 0,
    "UNKNOWN_FIELD": 0,
    "INVALID_FIELD": 0,
    "EMPTY_GRAPH": 1,
    "REQUIRED_FIELD": 2,
    "DUPLICATE_ID": 2,
    "UNKNOWN_DEPENDENCY": 3,
    "SELF_DEPENDENCY": 3,
    "CYCLE": 4,
    "UNKNOWN_TYPE": 5,
}
_LAST_PASS = 6
# Suggestions compare names pairwise, which would make a graph of many faults quadratic.
_NAME_COMPARISONS = 10_000
_MOST_FAULTS = 100_000
"""Three characters can make a fault, which takes hundreds of bytes."""


class Fault(NamedTuple):
    reason: str
    field: str
    message: str
    hint: str


class InvalidGraphError(RefusedError):
    def __init__(self, *faults: Fault) -> None:
        super().__init__(faults[0].message)
        self.reason = faults[0].reason
        self.faults = faults


class Faults:
    """Collects the faults of one graph, so that they are all reported together."""

    def __init__(self, *, ignored: bool = False) -> None:
        self.ignored = ignored
        """The graph was accepted once, and is only being planned again."""
        self._found: list[tuple[str, Location, str, str]] = []
        self._unreadable: set[Location] = set()
        self._comparisons_left = _NAME_COMPARISONS

    def __bool__(self) -> bool:
        return bool(self._found)

    def add(self, reason: str, location: Location, message: str, hint: str) -> None:
        if len(self._found) == _MOST_FAULTS:
            return
        if not any(location[:end] in self._unreadable for end in range(1, len(location) + 1)):
            self._found.append((reason, location, message, hint))

    def add_unreadable(self, location: Location, message: str, hint: str) -> None:
        """Report a value that is then left out, without also reporting that it is missing."""
        self.add("INVALID_FIELD", location, message, hint)
        if len(self._found) < _MOST_FAULTS:
            self._unreadable.add(location)

    def suggest(self, name: str, known: Collection[str], otherwise: str) -> str:
        """A hint that gives the nearest known name, if there is one."""
        cost = len(known) * (1 + (len(name) // 16) ** 2)
        if cost > self._comparisons_left:
            return otherwise
        self._comparisons_left -= cost
        nearest = difflib.get_close_matches(name, known, n=1)
        return f"did you mean {quote(nearest[0])}?" if nearest else otherwise

    def raise_any(self, as_written: Callable[[Location], Location]) -> None:
        if self.ignored or not self._found:
            return
        self._found.sort(key=lambda fault: _PASS_OF_REASON.get(fault[0], _LAST_PASS))
        raise InvalidGraphError(
            *(
                Fault(
                    reason,
                    shorten(format_location(as_written(location)), 512),
                    shorten(message),
                    shorten(hint),
                )
                for reason, location, message, hint in self._found
            )
        )
