"""The texts that give a secret away, and which of them could turn up by chance."""

import re
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import parse_qsl, unquote, urlsplit

from dagwire_server.base.values import Json, decode, encode

SHORTEST_PART = 8
"""Shorter parts of a secret would match by chance even in a run that uses it."""
_RANDOM_CHARS = 11
"""A text with this many characters that are neither words nor punctuation is no coincidence."""

_HOST = re.compile(r"[\w.:-]+")
_ALPHANUMERIC = re.compile(r"[^\W_]+")
_FIELD = re.compile(r"""[^\s/:=;,&?@"']+""")
# Words in any case, such as "eu", "UTF8" or "accountName2". A long run of letters is no word.
_WORDS = re.compile(r"(?:[a-z]{1,15}|[A-Z]{1,15}|[A-Z][a-z]{1,15})(?:[A-Z][a-z]{2,15})*[0-9]{0,4}")
_UNPRONOUNCEABLE = re.compile(r"[b-df-hj-np-tv-xz]{6}", re.IGNORECASE)
_GENERATED_TOKEN = re.compile(r"(?=.*[0-9])[\w-]{20,}")
# A piece of a name: a word, a short number, an abbreviation such as "k8s", or a date.
_NAME_PIECE = re.compile(r"(?:[A-Z]?[a-z]{1,15}|[A-Z]{1,15})?[0-9]{0,4}|\w{1,3}|20[0-9]{6}")
_GENERATED_PASSWORD = re.compile(r"(?!.*://)(?=.*[!#$%&*+<>?^`|~])\S{14,}")


def looks_random(text: str) -> bool:
    """Whether it is too long and irregular to be anything but the secret that it comes from."""
    if _GENERATED_PASSWORD.fullmatch(text):
        return True
    if _GENERATED_TOKEN.fullmatch(text) and not _is_name(text):
        return True
    count = 0.0
    for token in _ALPHANUMERIC.findall(text):
        if token.isdecimal():
            count += len(token) * 0.7 if len(token) > 5 else 0
        elif not _WORDS.fullmatch(token) or _UNPRONOUNCEABLE.search(token):
            count += len(token) * (2 if len(token) > 5 and len(text) > _RANDOM_CHARS else 1)
    return count >= _RANDOM_CHARS


def _is_name(text: str) -> bool:
    """Whether it is made as "acme-analytics-prod-01" is."""
    pieces = _ALPHANUMERIC.findall(text)
    return all(map(_NAME_PIECE.fullmatch, pieces)) and not _UNPRONOUNCEABLE.search(text)


def documents_of(value: str) -> list[Json]:
    """A secret that is JSON comes back parsed from a script or a server that echoes it."""
    with suppress(ValueError, RecursionError):
        document = decode(value)
        if document is not None and not isinstance(document, bool):
            return [document]
    return []


def parts_of(value: str) -> set[str]:
    documents = documents_of(value)
    wholes = {value, *filter(_is_long, _leaves(documents))}
    parts = {part for whole in wholes for part in _parts_of_text(whole)}
    return parts.union(filter(_is_long, (encode(each).decode() for each in documents)))


def _parts_of_text(text: str) -> Iterator[str]:
    yield text
    yield (bare := text.strip())
    if _HOST.fullmatch(bare):
        yield bare.lower()  # An error names a host in lower case.
    # A command may well print only some lines of a key file.
    yield from filter(_is_long, map(str.strip, lines := text.splitlines()))
    if len(lines) == 1:
        # A service echoes only the token of "Bearer TOKEN", a connection string or a URL.
        yield from filter(looks_random, _FIELD.findall(bare))
        yield from filter(_is_long, _parts_of_url(bare))


def _parts_of_url(text: str) -> Iterator[str]:
    with suppress(ValueError):
        if (url := urlsplit(text)).scheme and url.netloc:
            yield unquote(url.password or url.username or "")
            yield from (value for _, value in parse_qsl(url.query))
            if url.scheme in ("http", "https", "ws", "wss"):
                yield (path := unquote(url.path).strip("/"))
                yield from (step for step in path.split("/") if not step.isalpha())


def _is_long(text: str) -> bool:
    return len(text.strip()) >= SHORTEST_PART


def _leaves(documents: list[Json]) -> Iterator[str]:
    pending = [*documents]
    while pending:
        item = pending.pop()
        if isinstance(item, (dict, list)):
            pending += item.values() if isinstance(item, dict) else item
        else:
            yield str(item)
