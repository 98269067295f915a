"""Earlier messages as files, so that an agent which continues a conversation need not copy it.

An item of `messages` may be such a file. It holds a JSON list of messages, and no other archive.
"""

from collections.abc import Iterator
from itertools import accumulate

import msgspec

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base.limits import Limits
from dagwire_server.base.values import Json, decode, encode
from dagwire_server.nodes.builtin import check_size, described, object_schema

MEDIA_TYPE = "application/vnd.dagwire.messages+json"
ARCHIVE = object_schema(
    ["$blob", "size", "media_type"],
    **{"$blob": described("string", "A file that holds earlier messages, from an agent.")},
    size={"type": "integer", "minimum": 0},
    media_type={"const": MEDIA_TYPE},
    files=described("array", "The files in those messages, which are kept while this names them."),
)

_COPIED_BYTES = 4096
"""Fewer messages than this are copied, which keeps a short conversation easy to read."""
_GROWTH = 8
"""A file is merged with those after it once they make it this many times as large. So their number,
and the number of times that a message is written, grow with the logarithm of the conversation."""


def is_archive(item: Json) -> bool:
    return isinstance(item, dict) and "$blob" in item


def is_due(messages: list[Json]) -> bool:
    """Whether they are too long to copy."""
    return len(encode([item for item in messages if not is_archive(item)])) > _COPIED_BYTES


async def pack(items: list[Json], ctx: NodeContext, limits: Limits) -> list[Json]:
    """The same conversation, as a few files."""
    leading = next((at for at, item in enumerate(items) if not is_archive(item)), len(items))
    sizes = [item["size"] if is_archive(item) else len(encode(item)) for item in items]
    from_here_on = [*accumulate(reversed(sizes))][::-1]
    kept = next((at for at in range(leading) if from_here_on[at] >= _GROWTH * sizes[at]), leading)
    if not (messages := await unpack(items[kept:], ctx, limits)):
        return items[:kept]
    archive = await ctx.save(encode(messages), media_type=MEDIA_TYPE)
    files = {file["$blob"]: file for file in _files_in(messages)}
    return [*items[:kept], {**archive, "files": [*files.values()]} if files else archive]


async def unpack(items: list[Json], ctx: NodeContext, limits: Limits) -> list[Json]:
    """The messages themselves. The caller checks and masks them: anyone can upload a file."""
    if not (sizes := [item["size"] for item in items if is_archive(item)]):
        return items
    check_size("the size of the conversation's files", sum(sizes), limits)
    messages: list[Json] = []
    for item in items:
        messages += await _read(item, ctx) if is_archive(item) else [item]
    return messages


async def _read(archive: Json, ctx: NodeContext) -> list[Json]:
    async with ctx.open(archive) as file:
        text = await file.read()
    try:
        messages = decode(text)
    except msgspec.DecodeError, RecursionError:
        messages = None
    if not isinstance(messages, list) or not all(map(_is_message, messages)):
        message = f"the file {archive['$blob']} in messages does not hold a list of messages"
        raise NodeError(message, reason="INVALID_PARAMS", retryable=False)
    return messages


def _is_message(item: Json) -> bool:
    return isinstance(item, dict) and not is_archive(item)


def _files_in(messages: list[Json]) -> Iterator[Json]:
    for message in messages:
        content = message.get("content")
        for part in content if isinstance(content, list) else [content]:
            if isinstance(part, dict) and isinstance(part.get("$blob"), str):
                yield part
