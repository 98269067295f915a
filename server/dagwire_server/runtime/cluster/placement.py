"""Chooses the replica at which a new run starts."""

from collections import Counter, deque
from collections.abc import Mapping

import msgspec

from dagwire_server.runtime.clock import Clock

_LIGHT_LOAD = 8
"""A replica with fewer nodes than this keeps every new run, since moving one takes time."""
_MARGIN = 1.25
"""A replica keeps the run unless it has this many times the other's load."""
_UNREPORTED_SECONDS = 2
"""How long a run that was sent to a replica may be missing from that replica's notice."""


class Adopt(msgspec.Struct):
    """The run has no owner. If this message is lost, the next replica to poll takes it."""

    run_id: str


class Placement:
    """A replica's load is the number of nodes in the runs that it has in memory."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._reported: Mapping[int, int] = {}
        self._sent: deque[tuple[float, int, int]] = deque()
        """Each has a time, a replica and a weight."""
        self._unreported: Counter[int] = Counter()

    def see_peers(self, loads: Mapping[int, int]) -> None:
        """Take the load of each other replica that accepts runs."""
        self._reported = loads

    def choose(self, own_load: int, weight: int) -> int | None:
        """Gives the replica that should have the run, unless that is this one."""
        if own_load < _LIGHT_LOAD or not self._reported:
            return None
        now = self._clock.monotonic()
        while self._sent and self._sent[0][0] < now - _UNREPORTED_SECONDS:
            _, peer, expired = self._sent.popleft()
            self._unreported -= Counter({peer: expired})
        load, peer = min((load + self._unreported[at], at) for at, load in self._reported.items())
        if own_load <= load * _MARGIN:
            return None
        self._sent.append((now, peer, weight))
        self._unreported[peer] += weight
        return peer
