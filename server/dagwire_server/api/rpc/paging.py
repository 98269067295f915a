"""Page tokens, and the size at which a response is closed."""

from collections.abc import Callable, Iterable, MutableSequence, Sequence
from itertools import islice

from google.protobuf.message import Message

from dagwire_server.base.errors import InvalidRequestError
from dagwire_server.base.limits import DEFAULT_PAGE_ITEMS, ID_CHARS, PAGE_BYTES, PAGE_ITEMS

_LIST_BYTES = PAGE_BYTES // 2


def read_number(token: str, field: str) -> int:
    if token and not (token.isascii() and token.isdecimal() and len(token) < 19):
        raise InvalidRequestError(f"{field} is not one that this server gave")
    return int(token or 0)


def page_size(asked: int) -> int:
    return min(asked or DEFAULT_PAGE_ITEMS, PAGE_ITEMS)


def fill_page[Item](
    items: Iterable[Item], add: Callable[[Item], Message], token: str, most: int = 0
) -> str:
    """Add the items of the page that `token` names. Gives the next page's token."""
    start, size = read_number(token, "page_token"), 0
    for count, item in enumerate(islice(items, start, None)):
        if size >= PAGE_BYTES or 0 < most <= count:
            return str(start + count)
        size += add(item).ByteSize() + 8
    return ""


def append_to[MessageT: Message](field: MutableSequence[MessageT], message: MessageT) -> MessageT:
    """For `fill_page`, where the items are messages already."""
    field.append(message)
    return message


def as_many_as_fit(ids: Sequence[str]) -> Sequence[str]:
    """The start of a list of ids that shares a response with other things."""
    if len(ids) * 4 * ID_CHARS > _LIST_BYTES and len("...".join(ids).encode()) > _LIST_BYTES:
        size = 0
        for count, text in enumerate(ids):
            size += len(text.encode()) + 3
            if size > _LIST_BYTES:
                return ids[:count]
    return ids
