"""Gathers a run's events into batches, each of which is one entry of its log."""

import msgspec

from dagwire_server.base.limits import BATCH_BYTES, COMMIT_VALUE_BYTES
from dagwire_server.core.values import Values


class Batch(msgspec.Struct, gc=False):
    first_sequence: int
    last_sequence: int
    events: bytes
    """A serialised EventBatch."""
    values: dict[str, bytes]
    """To save beside it."""
    logged: list[str]
    """The ids of the outputs in it that the state only refers to."""
    is_cut: bool = False
    """Whether it ends amid events that must be committed together."""


class Batches:
    def __init__(self, values: Values, first_sequence: int) -> None:
        self.closed: list[Batch] = []
        self.logged: list[str] = []
        """Of the open batch."""
        self.size = 0
        """Of the open batch, with the values that its events refer to."""
        self._events: list[bytes] = []
        self._first_sequence = first_sequence
        self._values = values

    def add(self, event: bytes) -> None:
        self._events.append(event)
        self.size = size = self.size + len(event)
        if size > BATCH_BYTES:
            self._close()

    def keep_together(self) -> None:
        """The next event must be committed with the last one."""
        if not self._events:
            self.closed[-1].is_cut = True

    def take(self) -> list[Batch]:
        self._close()
        taken, self.closed = self.closed, []
        return taken

    def take_first(self) -> list[Batch]:
        """The oldest, if the rest have an unwritten value or are too many for a commit."""
        self._close()
        size, whole, unwritten = 0, 0, self._values.unwritten.keys()
        for count, batch in enumerate(self.closed, 1):
            if (whole and size >= COMMIT_VALUE_BYTES) or not unwritten.isdisjoint(batch.values):
                first, self.closed = self.closed[:whole], self.closed[whole:]
                return first
            whole = whole if batch.is_cut else count
            size += len(batch.events) + sum(map(len, batch.values.values()))
        return []

    def _close(self) -> None:
        if events := self._events:
            first, values = self._first_sequence, self._values.take_new()
            self._first_sequence += len(events)
            last = self._first_sequence - 1
            self.closed.append(Batch(first, last, b"".join(events), values, self.logged))
            self._events, self.logged, self.size = [], [], 0
