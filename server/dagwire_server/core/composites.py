"""A parent's output, stored as references to its children's. No limit bounds its size."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate, islice

import msgspec

from dagwire_server.base.limits import LOAD_BYTES, PAGE_BYTES
from dagwire_server.base.values import Json, decode, encode, quote
from dagwire_server.core.records import Stored, Value
from dagwire_server.core.values import Values
from dagwire_server.expr import EvaluationError
from dagwire_server.expr.large import LargeValue, Resume

_COMPOSITE, _MANIFEST = "joined-", "parts-"


class Part(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """One or more members, whose text is that of `value` after `prefix`."""

    value: Stored
    count: int = 0
    """How many members the value lists, between commas. 0 if it is itself the one member."""
    key: str | None = None

    @property
    def prefix(self) -> bytes:
        return b"" if self.key is None else encode(self.key) + b":"


class Manifest(msgspec.Struct, array_like=True, gc=False):
    brackets: bytes
    parts: list[Part]


decode_manifest = msgspec.msgpack.Decoder(Manifest).decode


def manifest_of(value: Stored) -> Stored | None:
    """The store has a composite's manifest, but not its text. None for any other value."""
    if not value.value_id.startswith(_COMPOSITE):
        return None
    return Stored(_MANIFEST + value.value_id.removeprefix(_COMPOSITE), 0)


def compose(members: Iterable[tuple[str | None, Value]], brackets: bytes, values: Values) -> Stored:
    """`members` have keys if it is an object. None of them is read."""
    parts: list[Part] = []
    texts: list[bytes] = []
    size = 0

    def close_part() -> None:
        nonlocal size
        if texts:
            parts.append(Part(values.store(b",".join(texts)), len(texts)))
            texts.clear()
        size = 0

    for key, member in members:
        if isinstance(member, Stored):
            close_part()
            parts.append(Part(member, 0, key))
            continue
        texts.append((b"" if key is None else encode(key) + b":") + (member.encode() or b"null"))
        if (size := size + len(texts[-1])) > PAGE_BYTES:
            close_part()
    close_part()
    manifest = msgspec.msgpack.encode(Manifest(brackets, parts))
    name = hashlib.sha256(manifest).hexdigest()
    values.save(_MANIFEST + name, manifest)
    total = sum(len(part.prefix) + part.value.size_bytes + 1 for part in parts)
    return Stored(_COMPOSITE + name, total + 1)


def held_by(value: Stored, values: Values) -> Iterator[Stored]:
    """What the store must have in order to give a value."""
    yield (stored := manifest_of(value)) or value
    for part in decode_manifest(values[stored]).parts if stored else ():
        yield from held_by(part.value, values)


class LargeComposite(LargeValue):
    """What an expression sees of one that is over `value_bytes`."""

    def __init__(
        self,
        value: Stored,
        limit: int,
        values: Values,
        read: Callable[[Stored], Json],
        resume: Resume,
    ) -> None:
        """`read` gives a member, which may be large itself."""
        stored = manifest_of(value)
        assert stored
        self.stored = value
        self._manifest = manifest = decode_manifest(values[stored])
        self.is_list = manifest.brackets == b"[]"
        super().__init__(value.size_bytes, limit, "a list" if self.is_list else "an object", resume)
        self._starts = [*accumulate((part.count or 1 for part in manifest.parts), initial=0)]
        self._values = values
        self._read = read
        self._latest: tuple[Part | None, Json] = None, None

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, step: str | int) -> Json:
        if isinstance(step, int) != self.is_list:
            what = quote(step) if isinstance(step, str) else "index"
            raise EvaluationError(f"{self.kind} has no {what}")
        parts = self._manifest.parts
        if isinstance(step, int):
            at = bisect_right(self._starts, index := range(len(self))[step]) - 1
            return self._members(parts[at])[index - self._starts[at]]
        for part in sorted(parts, key=lambda part: part.key != step):
            if (part.count or part.key == step) and step in (members := self._members(part)):
                return members[step]
        raise KeyError(step)

    def parts(self, start: int) -> Iterator[Json]:
        for at in range(start, len(self._manifest.parts)):
            part = self._manifest.parts[at]
            if self._is_large(part):
                raise self._read(part.value).error()
            if self._values.peek(part.value) is None:
                self._values.require(self._next_load(at))
            yield self._members(part)
            self._values.read.pop(part.value, None)  # The query has kept what it needs of it.

    def _is_large(self, part: Part) -> bool:
        return part.value.size_bytes > self._limit and manifest_of(part.value) is not None

    def _next_load(self, start: int) -> Iterator[Stored]:
        size = 0
        for part in islice(self._manifest.parts, start, None):
            if size >= LOAD_BYTES or self._is_large(part):
                return
            size += part.value.size_bytes
            yield part.value

    def _members(self, part: Part) -> Json:
        if not part.count:
            member = self._read(part.value)
            return [member] if part.key is None else {part.key: member}
        if self._latest[0] is not part:
            opening, closing = self._manifest.brackets[:1], self._manifest.brackets[1:]
            self._latest = part, decode(opening + self._values[part.value] + closing)
        return self._latest[1]


class Member(msgspec.Struct, gc=False):
    """Stands for an item of a large list, until a child reads it."""

    of: LargeValue
    index: int
