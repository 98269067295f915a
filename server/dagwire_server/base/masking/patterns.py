"""Finds texts however each of their characters is percent-encoded or escaped, or in base64."""

import base64
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache, cached_property
from typing import Any

from dagwire_server.base.masking.parts import SHORTEST_PART
from dagwire_server.base.values import encode

_URL_SAFE = {"+": "-", "/": "_"}

type _Forms = frozenset[str]
"""The ways to write one character."""
type _Shape = tuple[_Forms, ...]
"""The ways to write one text."""


class Pattern:
    def __init__(self, texts: Collection[str]) -> None:
        self.texts = texts
        self._shapes = {tuple(map(_spellings, text)) for text in texts}
        self._shapes |= {shape for text in texts for shape in _in_base64(text)}
        self._whole = _compile(_either(self._shapes, _whole_forms))

    def is_in(self, text: str | bytes) -> bool:
        return bool(self._whole.search(text))

    def spans(self, text: str) -> list[tuple[int, int]]:
        return [match.span() for match in self._whole.finditer(text)]

    def open_start(self, text: str) -> int:
        """Where the longest ending of `text` that could grow into a match starts."""
        return int(self._opening.search(text).start())

    @cached_property
    def _opening(self) -> Any:
        # It is anchored at the end, so RE2 reads backwards, only as far as a match could begin.
        return _compile(_either(map(_unfinished, self._shapes), _forms_until_end) + r"\z")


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
        if len(places) >= SHORTEST_PART:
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
