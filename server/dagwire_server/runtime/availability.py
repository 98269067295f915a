"""Whether the engine can take work."""

from collections.abc import Callable

from dagwire_server.base.errors import UnavailableError
from dagwire_server.runtime.peers import Peers

SHUTTING_DOWN = "the server is shutting down"


class Availability:
    def __init__(self, peers: Peers, on_readiness: Callable[[bool], None]) -> None:
        self.is_draining = False
        self._store_works = True
        self._peers = peers
        self._on_readiness = on_readiness

    def check(self, *, while_draining: bool = False) -> None:
        """Raises UnavailableError unless the engine can take work."""
        if self.is_draining and not while_draining:
            raise UnavailableError(SHUTTING_DOWN)
        if not (self._store_works and self._peers.is_in_touch):
            raise UnavailableError("the store is failing")

    def drain(self) -> None:
        self.is_draining = True
        self.report()

    def note_store(self, *, works: bool) -> None:
        self._store_works = works
        self.report()

    def report(self) -> None:
        self._on_readiness(self._store_works and self._peers.is_in_touch and not self.is_draining)
