"""YAML 1.2 as JSON values, built from libyaml's events.

A loader would drop unknown tags, and with them the `!` of a condition; forget how a number was
written; and copy aliases without bound. Here each fault also has its line and column.
"""

import math
import re
from typing import Any

import yaml

from dagwire_server.base.limits import Limits, over_limit
from dagwire_server.base.values import Json, encode, quote
from dagwire_server.graph.unreadable import UnreadableError, integer_too_long, too_deep
from dagwire_server.graph.value_memory import (
    CONTAINER_BYTES,
    STRING_BYTES,
    most_value_memory,
    too_many_values,
)

_CONSTANTS = {
    spelling: value
    for word, value in {"": None, "~": None, "null": None, "true": True, "false": False}.items()
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(
    r"(?P<decimal>[-+]?[0-9]+)|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|(?P<real>[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?)"
    r"|[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)"
)
_CORE_TAGS = {
    f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "map", "seq")
}
_TAG_DIRECTIVE = re.compile(r"%(?<![^\r\n\x85\u2028\u2029\ufeff]%)TAG[ \t]")
_TAG_DIRECTIVES = 100
"""libyaml compares each with all those before it, and no other thread runs meanwhile."""
_MERGED_MAPPINGS = 100
"""An alias of a long list of them would be gone through again at each use."""
# The levels of a document above a node's params.
_DOCUMENT_DEPTH = 3
_NO_KEY, _MERGE = object(), object()
_HINT = 'indent with spaces, and quote text that holds ": " or "${{", or starts with a symbol'


type NumberTexts = dict[int, tuple[Json, dict[str | int, str]]]
"""Numbers that JSON would write in another way, such as 3.10: by their container's `id`, the
container, and their texts by key.
"""


class _Open:
    """A list or a mapping whose end has not been read."""

    def __init__(self, event: Any, value: Json, size_before: int) -> None:
        self.event, self.value, self.size_before = event, value, size_before
        self.key: Any = _NO_KEY
        self.merged: list[Json] = []


def read_yaml(text: str, limits: Limits) -> tuple[Json, NumberTexts]:
    if (count := sum(1 for _ in _TAG_DIRECTIVE.finditer(text))) > _TAG_DIRECTIVES:
        message = over_limit("the number of %TAG directives", count, _TAG_DIRECTIVES, "fixed")
        raise UnreadableError(message, "remove them", "LIMIT_EXCEEDED")
    reader = _Reader(limits)
    try:
        for event in yaml.parse(text, yaml.CSafeLoader):
            reader.take(event)
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(text, error) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        message = f"invalid YAML at line {line}: {error.reason}"
        raise UnreadableError(
            message, "write the character as an escape, in double quotes"
        ) from None
    return reader.document, reader.number_texts


class _Reader:
    def __init__(self, limits: Limits) -> None:
        self.document: Json = None
        self.number_texts: NumberTexts = {}
        self._limits = limits
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Json, int, str]] = {}
        self._room = most_value_memory(limits)
        self._size = 0
        """Of all that has been read, with its aliases written out."""

    def take(self, event: Any) -> None:
        kind = type(event)
        if getattr(event, "tag", None) and event.tag not in _CORE_TAGS:
            hint = "quote the text, or write `not` instead of `!`"
            raise _fault(event, f"{quote(event.tag)} is read as a tag", hint)
        if self._room < 0:
            raise too_many_values(self._limits)
        if kind is yaml.ScalarEvent:
            self._room -= STRING_BYTES
            plain = not event.style and not (event.tag or "").endswith(":str")
            value = _resolve(event) if plain else event.value
            self._size += len(event.value) + 1
            self._finish(event, value, len(event.value) + 1, event.value)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            if len(self._open) == self._limits.json_depth + _DOCUMENT_DEPTH:
                raise too_deep(self._limits)
            self._open.append(
                _Open(event, {} if kind is yaml.MappingStartEvent else [], self._size)
            )
            self._size += 2
            self._room -= CONTAINER_BYTES
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            closed = self._open.pop()
            for source in closed.merged:
                self._merge(source, closed.value)
            self._finish(closed.event, closed.value, self._size - closed.size_before, "")
        elif kind is yaml.AliasEvent:
            self._repeat(event)

    def _merge(self, source: Json, target: Json) -> None:
        _, texts = self.number_texts.get(id(source), (None, {}))
        for key in [key for key in source if key not in target]:
            target[key] = source[key]
            if key in texts:
                self._number_texts_in(target)[key] = texts[key]

    def _number_texts_in(self, container: Json) -> dict[str | int, str]:
        return self.number_texts.setdefault(id(container), (container, {}))[1]

    def _repeat(self, event: Any) -> None:
        if event.anchor not in self._anchors:
            raise _fault(event, f"the alias *{event.anchor} has no anchor before it", _HINT)
        value, size, text = self._anchors[event.anchor]
        self._size += size
        if self._size > (limit := self._limits.document_bytes):
            what = "the document's size with its aliases written out"
            message = over_limit(what, self._size, limit, "document_bytes")
            raise UnreadableError(message, "repeat less", "LIMIT_EXCEEDED")
        self._place(event, value, text)

    def _finish(self, event: Any, value: Json, size: int, text: str) -> None:
        if event.anchor:
            self._anchors[event.anchor] = value, size, text
        self._place(event, value, text)

    def _place(self, event: Any, value: Json, text: str) -> None:
        if not self._open:
            if value is not None and self.document is not None:
                raise _fault(event, "a second document begins", "put each graph in its own file")
            self.document = self.document if value is None else value
            return
        parent = self._open[-1]
        if isinstance(parent.value, list):
            key = len(parent.value)
            parent.value.append(value)
        elif parent.key is _NO_KEY:
            parent.key = _read_key(event, value, text, parent)
            return
        else:
            key, parent.key = parent.key, _NO_KEY
            if key is _MERGE:
                parent.merged = value if isinstance(value, list) else [value]
                if (count := len(parent.merged)) > _MERGED_MAPPINGS:
                    problem = over_limit("the number of merges", count, _MERGED_MAPPINGS, "fixed")
                    raise _fault(event, problem, "merge fewer mappings")
                if not all(isinstance(source, dict) for source in parent.merged):
                    raise _fault(event, "only mappings can be merged", "write `<<: *anchor`")
                return
            parent.value[key] = value
        if type(value) in (int, float) and encode(value).decode() != text:
            self._number_texts_in(parent.value)[key] = text


def _read_key(event: Any, value: Json, text: str, parent: _Open) -> object:
    if isinstance(value, (dict, list)):
        raise _fault(
            event, "a key is a list or a mapping", 'quote text that starts with "{" or "["'
        )
    merges = text == "<<" and not getattr(event, "style", None)
    if parent.merged if merges else text in parent.value:
        raise _fault(event, f"the key {quote(text)} is repeated", "give each key once")
    return _MERGE if merges else text


def _resolve(event: Any) -> Json:
    text = event.value
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if not (number := _NUMBER.fullmatch(text)):
        return text
    if number.lastgroup in ("real", None):
        return float(text) if number.lastgroup else math.nan
    try:
        return int(str(int(text, 10 if number.lastgroup == "decimal" else 0)))
    except ValueError:
        raise integer_too_long() from None


def _fault(event: Any, problem: str, hint: str) -> UnreadableError:
    return _fault_at(event.start_mark, problem, hint)


def _fault_at(mark: Any, problem: str, hint: str) -> UnreadableError:
    where = f"line {mark.line + 1}, column {mark.column + 1}"
    return UnreadableError(f"invalid YAML at {where}: {problem}", hint)


def _syntax_error(text: str, error: yaml.MarkedYAMLError) -> UnreadableError:
    hint = _HINT
    if text.lstrip().startswith("```"):
        hint = "remove the Markdown fence around the graph"
    elif space := re.search(r"^ *\xa0", text, re.MULTILINE):
        line = text.count("\n", 0, space.end()) + 1
        hint = f"line {line} is indented with no-break spaces: use plain ones"
    problem = " ".join(filter(None, [error.problem, error.context]))
    return _fault_at(error.problem_mark, problem, hint)
