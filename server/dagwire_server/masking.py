"""The operator's secrets, and how they are kept out of everything that is stored or logged."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from itertools import islice
from typing import Any, TypeAlias

from dagwire_server.limits import SHORTEST_SECRET_CHARS
from dagwire_server.values import CUT_MARK, Json, decode, encode

MASK = "***"
# Shorter parts of a secret would match by chance.
_SHORTEST_PART = 8
# More cut marks than fit in the longest message that is stored.
_CUTS_PER_MESSAGE = 3000
_HOST = re.compile(r"[\w.:-]+")
_URL_SAFE = {"+": "-", "/": "_"}

_Forms: TypeAlias = frozenset[str]
"""The ways to write one character."""
_Shape: TypeAlias = tuple[_Forms, ...]
"""The ways to write one text."""


class Secrets:
    """Finds a secret however each of its characters is percent-encoded or escaped, or in base64."""

    def __init__(self, values: Mapping[str, str], hidden: Iterable[str] = ()) -> None:
        """`hidden` are masked too, but have no name by which a graph could ask for them."""
        self.values = dict(values)
        self._masked = {*values.values(), *hidden}
        if not self._masked:
            return
        self._documents = [document for value in self._masked for document in _parsed(value)]
        wholes = {*self._masked, *filter(_is_long, _leaves(self._documents))}
        self._texts = {text for whole in wholes for text in _variants(whole)}
        self._texts.update(filter(_is_long, (encode(each).decode() for each in self._documents)))
        shapes = {tuple(map(_spellings, text)) for text in self._texts}
        shapes |= {shape for whole in wholes for shape in _in_base64(whole)}
        self._pattern = _compile(_either(shapes, _whole_forms))
        # Anchored at the end, so RE2 reads backwards, and only as far as a secret could have begun.
        self._opening = _compile(_either(map(_unfinished, shapes), _forms_until_end) + r"\z")
        self.open_start(" ")  # RE2 prepares that reading on first use, which must not stall a run.

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in self._pattern.finditer(text)] if self._masked else []

    def mask(self, text: str) -> str:
        if not self._masked:
            return text
        return str(self._pattern.sub(MASK, text.encode(errors="backslashreplace").decode()))

    def mask_message(self, text: str) -> str:
        """Also masks the start of a secret that `shorten` has cut in two."""
        if not self._masked:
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
        return int(self._opening.search(text).start()) if self._masked else len(text)

    def mask_json(self, text: bytes) -> bytes:
        if self._masked and self._pattern.search(text.decode()):
            return encode(self._mask_value(decode(text)))
        return text

    def _mask_value(self, value: Json) -> Json:
        if value is None or isinstance(value, bool):
            return value
        if value in self._documents:
            return MASK
        if isinstance(value, str):
            return self.mask(value)
        if isinstance(value, list):
            return [self._mask_value(item) for item in value]
        if isinstance(value, dict):
            return {self.mask(key): self._mask_value(item) for key, item in value.items()}
        return MASK if str(value) in self._texts else value


NO_SECRETS = Secrets({})


class StreamMask:
    """Masks a stream of chunks, holding back an ending that the next could make into a secret."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets
        self._held = ""

    def feed(self, chunk: str) -> str:
        text = self._held + chunk
        cut = self._secrets.open_start(text)
        spans = self._secrets.spans(text)
        cut = next((start for start, end in spans if start < cut < end), cut)
        self._held = text[cut:]
        return self._secrets.mask(text[:cut]) if spans else text[:cut]

    def finish(self) -> str:
        text, self._held = self._held, ""
        return self._secrets.mask(text)


def _is_long(text: str) -> bool:
    return len(text.strip()) >= _SHORTEST_PART


def _parsed(value: str) -> Iterator[Json]:
    """A secret that is JSON comes back parsed from a script or a server that echoes it."""
    with suppress(ValueError, RecursionError):
        document = decode(value)
        if document is not None and not isinstance(document, bool):
            yield document


def _leaves(documents: list[Json]) -> Iterator[str]:
    pending = [*documents]
    while pending:
        item = pending.pop()
        if isinstance(item, (dict, list)):
            pending += item.values() if isinstance(item, dict) else item
        else:
            yield str(item)


def _variants(value: str) -> Iterator[str]:
    yield value
    yield (bare := value.strip())
    if _HOST.fullmatch(bare):
        yield bare.lower()  # As an error names a host.
    # A command may well print only some lines of a key file.
    yield from filter(_is_long, map(str.strip, value.splitlines()))


def _in_base64(value: str) -> Iterator[_Shape]:
    """One shape for each place in a group of three bytes where the secret may start."""
    data = value.encode()
    # Lines are wrapped between groups of four characters, whatever their width.
    wrap = _also_in_json(_also_in_json({"", "\n", "\r\n"}))
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + data).decode()
        places = range((offset * 4 + 2) // 3, (offset + len(data)) * 4 // 3)
        shape: list[_Forms] = []
        for at in places:
            if shape and at % 4 == 0:
                shape.append(wrap)
            char = encoded[at]
            shape.append(_spellings(char, _URL_SAFE.get(char, char)))
        if len(places) >= _SHORTEST_PART:
            yield tuple(shape)


@cache
def _spellings(*chars: str) -> _Forms:
    forms = set(chars)
    for char in chars:
        if not (char.isascii() and char.isalnum()):
            percent = "".join(f"%{byte:02X}" for byte in char.encode())
            forms |= {percent, percent.lower(), percent.replace("%", "%25")}
            forms |= {json.dumps(char)[1:-1], repr(char)[1:-1], f"\\u{ord(char):04x}", "\\" + char}
        if char == " ":
            forms.add("+")
    return _also_in_json(forms)


def _also_in_json(forms: Iterable[str]) -> _Forms:
    return frozenset(each for form in forms for each in (form, encode(form).decode()[1:-1]))


def _unfinished(shape: _Shape) -> _Shape:
    return (*shape[:-1], frozenset(form[:-1] for form in shape[-1]))


def _either(shapes: Iterable[_Shape], pattern_of: Callable[[_Forms], str]) -> str:
    return _group("".join(map(pattern_of, shape)) for shape in shapes)


@cache
def _whole_forms(forms: _Forms) -> str:
    return _group("".join(map(_literal, form)) for form in forms)


@cache
def _forms_until_end(forms: _Forms) -> str:
    """Like `_whole_forms`, but the end of the text may stand for any character."""
    return _group("".join(_group([_literal(char), r"\z"]) for char in form) for form in forms)


def _literal(char: str) -> str:
    return rf"\x{{{ord(char):x}}}"


def _group(options: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(options))})"


def _compile(pattern: str) -> Any:
    import re2

    options = re2.Options()
    options.longest_match, options.log_errors, options.max_mem = True, False, 256 << 20
    return re2.compile(pattern, options)
