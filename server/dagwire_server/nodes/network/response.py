"""An HTTP response as data, and what it says about trying again. Pure."""

import base64
import time
from contextlib import suppress
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz

from dagwire_server.limits import DURATION_MS
from dagwire_server.nodes.builtin import with_json
from dagwire_server.values import Json

_REDIRECTS = {301, 302, 303, 307, 308}
_TRANSIENT = {408, 425, 429, *range(500, 600)} - {501, 505}


class NoResponseError(Exception):
    """The request may have arrived, but no whole response came back."""


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: dict[str, str]
    """By lower-case name."""
    body: bytes
    charset: str | None

    @property
    def location(self) -> str | None:
        """Where it redirects to, if it does."""
        return self.headers.get("location") if self.status in _REDIRECTS else None

    @property
    def may_improve(self) -> bool:
        return self.status in _TRANSIENT or "retry-after" in self.headers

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
        return min(seconds, DURATION_MS / 1000) if seconds > 0 else 0

    def output(self) -> dict[str, Json]:
        output = {"status_code": self.status, "headers": self.headers}
        for charset in self.charset or "utf-8", "utf-8":
            with suppress(ValueError, LookupError):
                text = self.body.decode(charset)
                return with_json(output | {"body": text}, text)
        return output | {"body": base64.b64encode(self.body).decode(), "encoding": "base64"}
