"""Whose turn it is, among the runs of all namespaces, while memory is short."""

import math

_LAPSE_SECONDS = 2
"""A run that makes no use of its turn for this long loses it."""
TENURE_SECONDS = 30
"""How long one run may lead while others wait to."""


class Line:
    """Runs in order of arrival."""

    def __init__(self) -> None:
        self.places: dict[str, float] = {}
        """By run: when it loses its place."""

    def join(self, run_id: str, now: float = math.inf) -> None:
        """It keeps any place that it has. With `now`, it must soon join again to stay."""
        self.places[run_id] = now + _LAPSE_SECONDS

    def leave(self, run_id: str) -> None:
        self.places.pop(run_id, None)

    def is_next(self, run_id: str, now: float) -> bool:
        """Also for a run that is not in the line, if no other is."""
        return next((each for each, ends in self.places.items() if now < ends), run_id) == run_id


class Lead:
    """One large run at a time may grow, so that some run ends."""

    def __init__(self) -> None:
        self._holder, self._since, self._until = "", 0.0, 0.0
        self._waiting = Line()

    def is_held_by(self, run_id: str, now: float) -> bool:
        return run_id == self._holder and now < self._until

    def is_open_to(self, run_id: str, now: float) -> bool:
        if now < self._until:
            return run_id == self._holder
        return self._waiting.is_next(run_id, now)

    def ask(self, run_id: str, now: float, *, may_displace: bool) -> bool:
        """Take the lead, or else keep a place in the line for it."""
        is_due = may_displace and now - self._since > TENURE_SECONDS
        if is_due and run_id != self._holder and self._waiting.is_next(run_id, now):
            self._until = 0
        if not self.use(run_id, now):
            self._waiting.join(run_id, now)
        return self.is_held_by(run_id, now)

    def use(self, run_id: str, now: float, seconds: float = _LAPSE_SECONDS) -> bool:
        """Hold it for so long, if it is open to this run."""
        if not self.is_open_to(run_id, now):
            return False
        if run_id != self._holder:
            self._holder, self._since = run_id, now
        self._until = now + seconds
        places = self._waiting.places.items()
        self._waiting.places = {id_: ends for id_, ends in places if now < ends and id_ != run_id}
        return True

    def give_up(self, run_id: str) -> None:
        self._waiting.leave(run_id)
        if run_id == self._holder:
            self._holder, self._until = "", 0
