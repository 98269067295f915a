"""Handlers that may still be running although their attempts have ended in the log."""


class Lingering:
    """It is not part of the log: after a crash, none of the server's handlers is left."""

    def __init__(self) -> None:
        self.handlers: dict[str, int] = {}
        """By node. Each keeps its node's concurrency key until it has stopped."""
        self.awaited: dict[str, int] = {}
        """By node: until when the run starts no more work and does not end, in microseconds."""
        self.deferred: list[str] = []
        """The nodes that would have started meanwhile."""

    def add(self, node_id: str, awaited_until: int = 0) -> None:
        self.handlers[node_id] = self.handlers.get(node_id, 0) + 1
        if awaited_until:
            self.awaited[node_id] = awaited_until

    def remove(self, node_id: str) -> None:
        if self.handlers.get(node_id, 0) > 1:
            self.handlers[node_id] -= 1
        else:
            self.handlers.pop(node_id, None)
            self.awaited.pop(node_id, None)

    def next_due(self) -> int | None:
        return min(self.awaited.values(), default=None)

    def expire(self, now: int) -> None:
        self.awaited = {node_id: due for node_id, due in self.awaited.items() if due > now}

    def take_deferred(self) -> list[str]:
        """Those that may try again."""
        if self.awaited:
            return []
        deferred, self.deferred = self.deferred, []
        return deferred
