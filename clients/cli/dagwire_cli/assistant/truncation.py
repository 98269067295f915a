"""Makes a value fit a model's context, keeping its shape and marking each cut where it is."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import msgspec

_MARK_CHARS = 40
_MEMBER_CHARS = 100
"""An object shows no more members than can each have this much."""


def to_text(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def size(value: Any) -> int:
    return len(to_text(value))


def cut(value: Any, room: int) -> Any:
    """The value itself if its JSON has at most `room` characters, or else about that much of it."""
    if size(value) <= max(room, _MARK_CHARS):
        return value
    room -= _MARK_CHARS
    if isinstance(value, dict) and room > _MARK_CHARS:
        return _cut_object(value, room)
    if isinstance(value, list) and room > _MARK_CHARS:
        return _cut_list(value, room)
    return _cut_text(value if isinstance(value, str) else to_text(value), max(room, 0))


def fair_share(values: Iterable[Any], room: int) -> int:
    """The most that any one value may take, once the small ones have taken what they need."""
    sizes = sorted(map(size, values), reverse=True)
    while len(sizes) > 1 and sizes[-1] <= room // len(sizes):
        room -= sizes.pop()
    return room // max(len(sizes), 1)


def _cut_text(text: str, room: int) -> str:
    """Keeps both ends, since a log explains a failure last."""
    half = min(room, len(text)) // 2
    while half and size(text[:half] + text[-half:]) > room + len('""'):  # Escapes take room too.
        half = half * 3 // 4
    return f"{text[:half]}[cut: {len(text) - 2 * half:,} characters]{text[len(text) - half :]}"


def _cut_list(items: list[Any], room: int) -> list[Any]:
    shown: list[Any] = []
    for item in items:
        if shown and size(item) > room:
            return [*shown, f"[cut: {len(items) - len(shown):,} more items]"]
        shown.append(cut(item, room))
        room -= size(shown[-1]) + len(",")
    return shown


def _cut_object(members: dict[str, Any], room: int) -> dict[str, Any]:
    first = islice(members.items(), max(room // _MEMBER_CHARS, 1))
    shown = {cut(name, _MEMBER_CHARS - _MARK_CHARS): member for name, member in first}
    share = fair_share(shown.values(), room - size([*shown]) - len(shown))
    shown = {name: cut(member, share) for name, member in shown.items()}
    if left_out := len(members) - len(shown):
        shown["[cut]"] = f"{left_out:,} more keys"
    return shown
