"""A namespace's secrets, and those of them that are masked in one place."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import islice

import msgspec

from dagwire_server.base.blob_ids import BLOB_ID
from dagwire_server.base.limits import SHORTEST_SECRET_CHARS
from dagwire_server.base.masking import sealing
from dagwire_server.base.masking.parts import documents_of, looks_random, parts_of
from dagwire_server.base.masking.patterns import Pattern
from dagwire_server.base.values import CUT_MARK, Json, decode, encode

MASK = "***"
# More cut marks than fit in the longest message that is stored.
_CUTS_PER_MESSAGE = 3000
_FILE_KEYS = "$blob", "size", "media_type"


class _Secret:
    def __init__(self, value: str) -> None:
        self.value = value
        self.documents = documents_of(value)
        parts = parts_of(value)
        self.random_parts = {*filter(looks_random, parts)}
        self.random = Pattern(self.random_parts) if self.random_parts else None
        self.ordinary = _prepared(parts - self.random_parts)
        """Finds the parts that could be a coincidence."""

    @cached_property
    def key(self) -> bytes:
        return sealing.key_of(self.value)


class Secrets:
    """As it is made, it masks every secret. `unnamed` gives a view that masks fewer."""

    def __init__(self, values: Mapping[str, str], hidden: Iterable[str] = ()) -> None:
        """`hidden` are masked too, but have no name by which a graph could ask for them."""
        self.values = dict(values)
        self._hidden = {*hidden}
        self._secrets = {value: _Secret(value) for value in (*values.values(), *self._hidden)}
        every = self._secrets.values()
        self._random = _prepared({part for secret in every for part in secret.random_parts})
        self.has_random = self._random is not None
        self.has_ordinary = any(secret.ordinary for secret in every)
        self._select(self._secrets)

    def unnamed(self) -> Secrets:
        """A view for a run. It masks only what looks random, until `name` is called."""
        if not self.has_ordinary:
            return self
        view = copy(self)
        view._select(())
        return view

    def name(self, names: Collection[str], *, hidden_too: bool) -> None:
        """The view's run uses these secrets, so what matches them is no longer a coincidence."""
        named = {self.values[name] for name in names if name in self.values}
        self._select({*self._named, *named, *(self._hidden if hidden_too else ())})

    def spans(self, text: str) -> list[tuple[int, int]]:
        """In order, with those that overlap joined."""
        joined: list[tuple[int, int]] = []
        for start, end in sorted(span for each in self._patterns for span in each.spans(text)):
            if joined and start < joined[-1][1]:
                joined[-1] = joined[-1][0], max(end, joined[-1][1])
            else:
                joined.append((start, end))
        return joined

    def random_is_in(self, data: bytes) -> bool:
        """Only a random secret is looked for, as a large file holds any short word by chance."""
        return bool(self._random and self._random.is_in(data))

    def mask(self, text: str) -> str:
        if not self._patterns:
            return text
        text, done = text.encode(errors="backslashreplace").decode(), 0
        pieces: list[str] = []
        for start, end in self.spans(text):
            pieces += text[done:start], MASK
            done = end
        return "".join([*pieces, text[done:]])

    def mask_message(self, text: str) -> str:
        """Also masks the start of a secret that `shorten` has cut in two."""
        if not self._patterns:
            return text
        text = self.mask(text)
        pieces: list[str] = []
        done = 0
        for mark in islice(CUT_MARK.finditer(text), _CUTS_PER_MESSAGE):
            piece = text[done : mark.start()]
            start = self.open_start(piece)
            if len(piece) - start >= SHORTEST_SECRET_CHARS:
                piece = piece[:start] + MASK
            pieces += piece, mark[0]
            done = mark.end()
        return "".join([*pieces, text[done:]])

    def open_start(self, text: str) -> int:
        """Where the longest ending of `text` that could grow into a secret starts."""
        return min((each.open_start(text) for each in self._patterns), default=len(text))

    def mask_json(self, text: bytes) -> bytes:
        """Gives the very same object if there is nothing to mask."""
        if self._patterns:
            written = text.decode()
            if any(each.is_in(written) for each in self._patterns):
                value = decode(text)
                if (masked := self.mask_value(value)) != value:
                    return encode(masked)
        return text

    def mask_value(self, value: Json) -> Json:
        if not self._patterns or value is None or isinstance(value, bool):
            return value
        if value in self._documents:
            return MASK
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, list):
            return [self.mask_value(item) for item in value]
        if isinstance(value, dict):
            if self._is_file(value):
                return self._mask_file(value)
            return {self.mask(key): self.mask_value(item) for key, item in value.items()}
        return MASK if any(str(value) in each.texts for each in self._patterns) else value

    def seal(self, texts: Sequence[bytes]) -> bytes:
        """The texts, encrypted with the secrets that they hold. Empty if they hold none."""
        written = b"\0".join(texts).decode()
        found = "\0".join({written[start:end] for start, end in self.spans(written)})
        keys = [
            secret.key
            for secret in (self._secrets.values() if found else ())
            if (secret.random and secret.random.is_in(found))
            or (secret.ordinary and secret.value in self._named and secret.ordinary.is_in(found))
        ]
        return sealing.seal(msgspec.msgpack.encode(texts), keys) if keys else b""

    def unseal(self, sealed: bytes, what: str) -> list[bytes]:
        """From then on their secrets are masked. Raises SecretChangedError, which names `what`."""
        # The keys of random secrets are quick to make, so they are tried first.
        secrets = sorted(self._secrets.values(), key=lambda secret: not secret.random_parts)
        plaintext, used = sealing.unseal(sealed, ((each.value, each.key) for each in secrets), what)
        if any(value not in self._named for value in used):
            self._select({*self._named, *used})
        return msgspec.msgpack.decode(plaintext, type=list[bytes])

    def _is_file(self, value: dict[str, Json]) -> bool:
        match value:
            case {"$blob": str(blob_id), "size": int(size), "media_type": str()}:
                is_whole = BLOB_ID.fullmatch(blob_id) and size >= 0
                return bool(is_whole) and not self.random_is_in(f"{blob_id} {size}".encode())
        return False

    def _mask_file(self, file: dict[str, Json]) -> Json:
        """An ordinary secret is in its id or size by chance, and a mask would lose the file."""
        return {
            key if key in _FILE_KEYS else self.mask(key): (
                item if key in ("$blob", "size") else self.mask_value(item)
            )
            for key, item in file.items()
        }

    def _select(self, named: Collection[str]) -> None:
        self._named = named
        ordinary = (self._secrets[value].ordinary for value in named)
        self._patterns = [*filter(None, (self._random, *ordinary))]
        self._documents = [
            document
            for secret in self._secrets.values()
            if secret.value in named or secret.random_parts
            for document in secret.documents
        ]


def _prepared(texts: Collection[str]) -> Pattern | None:
    if not texts:
        return None
    pattern = Pattern(texts)
    pattern.open_start(" ")  # RE2 prepares that search on first use, which must not stall a run.
    return pattern


NO_SECRETS = Secrets({})
