"""Reads the stored files that a question names."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from msgspec.structs import replace

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base.limits import TOOL_RESULT_CHARS
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.base.values import Json
from dagwire_server.nodes.ai.exchange import Question
from dagwire_server.nodes.ai.limits import FILE_BYTES, TEXT_FILE_BYTES
from dagwire_server.nodes.ai.parts import is_text, left_out

_COPIES = 6
"""Of a file, on its way through both processes and into a request."""

type _Place = tuple[int, int]
"""Of a message in the question, and of a part in that."""


async def with_texts(question: Question, ctx: NodeContext) -> Question:
    """Files of text become text, which can be masked and shortened, and which every model takes."""
    parts, left = {}, TEXT_FILE_BYTES
    for place, file, is_result in _stored(question):
        if not is_text(file["media_type"]):
            continue
        size = min(file["size"], TOOL_RESULT_CHARS) if is_result else file["size"]
        if size > left:
            parts[place] = _too_large(file, is_result, "text files", TEXT_FILE_BYTES)
        elif isinstance(data := await _read(ctx, file, size, is_result), str):
            parts[place] = data
        else:
            left -= size
            rest = f"\n[{file['size'] - size:,} more bytes are left out]"
            parts[place] = ctx.mask(data.decode(errors="replace")) + rest * (size < file["size"])
    return _replaced(question, parts)


@asynccontextmanager
async def with_files(
    question: Question, ctx: NodeContext, memory: MemoryBudget
) -> AsyncIterator[Question]:
    """The other files are read only once it is known that they fit the window."""
    parts: dict[_Place, Json] = {}
    wanted, total = [], 0
    for place, file, is_result in _stored(question):
        if total + file["size"] > FILE_BYTES:
            parts[place] = _too_large(file, is_result, "files", FILE_BYTES)
        else:
            total += file["size"]
            wanted.append((place, file, is_result))
    async with memory.reserve(total * _COPIES):
        for place, file, is_result in wanted:
            data = await _read(ctx, file, file["size"], is_result)
            parts[place] = data if isinstance(data, str) else {**file, "data": data}
        yield _replaced(question, parts)


def _stored(question: Question) -> list[tuple[_Place, Json, bool]]:
    """With whether each is in a tool's result. The user's come first, and then the newest."""
    found = [
        ((at, index), part, message["role"] == "tool")
        for at, message in enumerate(question.messages)
        for index, part in enumerate(message["content"])
        if not isinstance(part, str) and "$blob" in part
    ]
    return sorted(found, key=lambda each: (each[2], -each[0][0]))


async def _read(ctx: NodeContext, file: Json, size: int, is_result: bool) -> bytes | str:
    """A tool's result gets a note instead of a failure, since a web page can spell a file."""
    try:
        async with ctx.open(file) as opened:
            return bytes(await opened.read(size))
    except NodeError as error:
        if is_result and not error.retryable:
            return left_out(file, "it cannot be read")
        raise


def _too_large(file: Json, is_result: bool, what: str, limit: int) -> str:
    if is_result:
        return left_out(file, "it is too large")
    message = f"the {what} that a model is sent may have {limit:,} bytes together"
    raise NodeError(message, reason="LIMIT_EXCEEDED", retryable=False)


def _replaced(question: Question, parts: dict[_Place, Json]) -> Question:
    messages = [*question.messages]
    for (at, index), part in parts.items():
        content = [*messages[at]["content"]]
        content[index] = part
        messages[at] = {**messages[at], "content": content}
    return replace(question, messages=messages)
