"""An HTTP response as data, and what it says about trying again. Pure."""

import base64
import encodings
import re
import time
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from encodings.aliases import aliases
from functools import lru_cache
from typing import NamedTuple

from dagwire.file_values import FileValue
from dagwire_server.base.limits import LONGEST_RETRY_AFTER_SECONDS
from dagwire_server.base.values import Json
from dagwire_server.nodes.builtin import with_json

_REDIRECTS = {301, 302, 303, 307, 308}
_TRANSIENT = {408, 425, 429, *range(500, 600)} - {501, 505}
# Python has other codecs, which are no charsets. One of them, punycode, takes quadratic time.
_CHARSET = re.compile(
    r"utf_8|utf_(16|32)(_[bl]e)?|ascii|latin_1|iso8859_\d\d?|cp\d{3,4}|koi8_[ru]|tis_620"
    r"|mac_(roman|cyrillic)|gbk|gb2312|gb18030|big5(hkscs)?|euc_(jp|kr)|shift_jis|iso2022_(jp|kr)"
)


class NoResponseError(Exception):
    """The request may have arrived, but no whole response came back."""


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    """By lower-case name."""
    body: bytes | bytearray | FileValue
    charset: str | None

    @property
    def location(self) -> str | None:
        """Where it redirects to, if it does."""
        return self.headers.get("location") if self.status in _REDIRECTS else None

    def succeeds(self, ok_status: Json) -> bool:
        return self.status < 400 or self.status in ok_status

    @property
    def may_improve(self) -> bool:
        invited = self.status in _TRANSIENT or "retry-after" in self.headers
        return invited and not self.asks_too_long

    @property
    def asks_too_long(self) -> bool:
        return self.retry_after > LONGEST_RETRY_AFTER_SECONDS

    @property
    def outcome_unknown(self) -> bool:
        """A gateway has lost touch with a server that may have done the work."""
        return self.status in (502, 504)

    @property
    def retry_after(self) -> float:
        """In seconds. The header holds a number of them or a date."""
        value = self.headers.get("retry-after", "")
        seconds = 0.0
        with suppress(ValueError, OverflowError):
            date = parsedate_tz(value)
            seconds = mktime_tz(date) - time.time() if date else float(value)
        return seconds if seconds > 0 else 0

    def output(self) -> dict[str, Json]:
        output: dict[str, Json] = {"status_code": self.status, "headers": self.headers}
        if not isinstance(self.body, bytes | bytearray):
            return output | {"body": self.body}
        try:
            text = self.body.decode(_codec(self.charset))
        except ValueError, LookupError:
            return output | {"body": base64.b64encode(self.body).decode(), "encoding": "base64"}
        return with_json(output | {"body": text}, text)


@lru_cache(maxsize=64)
def _codec(charset: str | None) -> str:
    name = encodings.normalize_encoding((charset or "").lower())
    name = aliases.get(name, name)
    return name if _CHARSET.fullmatch(name) else "utf_8"
