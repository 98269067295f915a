"""Nodes with `cache` are looked up before they wait for a slot, a worker, a key or a rate."""

from collections import deque
from collections.abc import Callable, Iterator

from dagwire_server.base.limits import CACHE_LOOKUPS
from dagwire_server.core.commands import CacheQuery, Instruction, LookUp


class Lookups:
    def __init__(self, instructions: list[Instruction]) -> None:
        self.under_way: dict[str, LookUp] = {}
        self._instructions = instructions
        self._queued: deque[str] = deque()
        self._missed: set[str] = set()

    def has_missed(self, node_id: str, make_query: Callable[[], CacheQuery | None]) -> bool:
        """Starts the look-up if need be. A node for which there is no query counts as a miss."""
        if node_id in self._missed:
            return True
        if len(self.under_way) >= CACHE_LOOKUPS:
            self._queued.append(node_id)
        elif node_id not in self.under_way:
            if (query := make_query()) is None:
                return True
            self.under_way[node_id] = LookUp(node_id, query)
            self._instructions.append(self.under_way[node_id])
        return False

    def end(self, node_id: str, *, missed: bool) -> None:
        del self.under_way[node_id]
        if missed:
            self._missed.add(node_id)

    def take_queued(self) -> Iterator[str]:
        """Those that may try again."""
        for _ in range(min(len(self._queued), CACHE_LOOKUPS - len(self.under_way))):
            yield self._queued.popleft()

    def __bool__(self) -> bool:
        return bool(self.under_way or self._queued)
