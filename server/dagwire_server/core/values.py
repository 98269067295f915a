"""The values of a run that its state only refers to, as far as they are in memory."""

import hashlib
from collections.abc import Callable, Iterable

from dagwire_server.base.limits import MIB
from dagwire_server.base.values import Json, decode
from dagwire_server.core.records import Stored

DECODED_FACTOR = 5
"""A value takes up to about this many times the size of its text, with its decoded form."""
_FETCHED_BYTES = 32 * MIB
_WRITTEN_AHEAD_BYTES = 1 * MIB
"""A larger value would slow its commit, which other runs share."""


class NotLoadedError(Exception):
    """Whatever raises this has changed nothing, and can be done again once the values are here."""

    def __init__(self, wanted: list[Stored]) -> None:
        self.wanted = wanted
        """The missing values, with those that were read before them."""


class Values:
    """A cache, least recently used first. What the store does not have yet always stays."""

    def __init__(self) -> None:
        self.fetch: Callable[[Stored], bytes] | None = None
        """Set by a caller that can wait for a value, which then is never missing."""
        self.size = 0
        """Of all that is cached, with its decoded forms."""
        self.unsaved_bytes = 0
        self.unwritten: dict[str, bytes] = {}
        """Those that are to be written ahead of their commit, oldest first, until `written`."""
        self.read: dict[Stored, None] = {}
        """What the present step has read. Whoever begins a step clears it."""
        self._texts: dict[str, bytes] = {}
        self._decoded: dict[str, Json] = {}
        self._unsaved: dict[str, bytes] = {}
        self._pinned: dict[str, bytes] = {}
        self._new: dict[str, bytes] = {}

    def __getitem__(self, value: Stored) -> bytes:
        """Raises NotLoadedError."""
        self.read[value] = None
        if (text := self.peek(value)) is None:
            if not self.fetch:
                raise NotLoadedError([*self.read])
            self.trim(_FETCHED_BYTES)
            self.add(value.value_id, text := self.fetch(value))
        return text

    def peek(self, value: Stored) -> bytes | None:
        if (text := self._texts.pop(value.value_id, None)) is None:
            return self._unsaved.get(value.value_id) or self._pinned.get(value.value_id)
        self._texts[value.value_id] = text
        return text

    def require(self, values: Iterable[Stored]) -> None:
        """Ask for several at once, rather than for each as it is missed."""
        wanted = dict.fromkeys(values)
        if not self.fetch and any(self.peek(value) is None for value in wanted):
            raise NotLoadedError([*(self.read | wanted)])

    def decoded(self, value: Stored) -> Json:
        """Many nodes that read one large output decode it once."""
        text, value_id = self[value], value.value_id
        if value_id not in self._decoded:
            self.add(value_id, text)
            self._decoded[value_id] = decode(text)
            self.size += (DECODED_FACTOR - 1) * len(text)
        return self._decoded[value_id]

    def add(self, value_id: str, text: bytes) -> None:
        if value_id not in self._texts:
            self._texts[value_id] = text
            self.size += len(text)

    def pin(self, texts: dict[str, bytes]) -> None:
        """Keep these until `unpin`. They are not counted in `size`."""
        self._pinned |= texts

    def unpin(self) -> None:
        self._pinned.clear()

    def trim(self, size: int) -> None:
        while self.size > size:
            text = self._texts.pop(value_id := next(iter(self._texts)))
            self.size -= len(text) * (DECODED_FACTOR if value_id in self._decoded else 1)
            self._decoded.pop(value_id, None)

    def store(self, text: bytes) -> Stored:
        """Have a value saved beside the log, under its hash."""
        value_id = hashlib.sha256(text).hexdigest()
        if value_id not in self._texts:
            self.save(value_id, text)
        return Stored(value_id, len(text))

    def save(self, value_id: str, text: bytes) -> None:
        if value_id not in self._unsaved:
            self._new[value_id] = text
            self.hold(value_id, text)
            if len(text) > _WRITTEN_AHEAD_BYTES:
                self.unwritten[value_id] = text

    def written(self, value_id: str) -> None:
        del self.unwritten[value_id]

    def hold(self, value_id: str, text: bytes) -> None:
        """Keep a value until it is `saved`."""
        self._unsaved[value_id] = text
        self.unsaved_bytes += len(text)

    def take_new(self) -> dict[str, bytes]:
        """What has been stored since the last call."""
        new, self._new = self._new, {}
        return new

    def saved(self, value_ids: Iterable[str]) -> None:
        """A commit has made these durable."""
        for value_id in value_ids:
            self.add(value_id, text := self._unsaved.pop(value_id))
            self.unsaved_bytes -= len(text)
