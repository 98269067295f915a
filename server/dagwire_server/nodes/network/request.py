"""An HTTP request as data: made from params, and remade for a redirect. Pure."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self
from urllib import parse

from dagwire_server import values
from dagwire_server.nodes.builtin import ObjectionError, as_text
from dagwire_server.nodes.network.addresses import Address, format_endpoint, parse_endpoint
from dagwire_server.values import Json, quote

TOKEN_PATTERN = "^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"
"""A method or a header's name."""

_PORTS = {"http": 80, "https": 443}
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_UNESCAPED = re.compile(r"[^A-Za-z0-9._~!$&'()*+,;=:@/?%-]+|%(?![0-9A-Fa-f]{2})")
# A wrong length would spill one run's body into the next run's request on a pooled connection.
_FRAMING_HEADERS = {"content-length", "transfer-encoding"}
# Any other header may hold a credential, whatever it is called.
_HARMLESS_HEADERS = {
    "accept",
    "accept-encoding",
    "accept-language",
    "cache-control",
    "content-type",
    "range",
    "user-agent",
}


@dataclass(frozen=True, slots=True)
class Url:
    """Parsed once, so that the host that is judged is the host that is called."""

    scheme: str
    host: Address | str
    port: int
    target: str
    """The path and the query. Escapes stay as they were written, since a signature covers them."""
    userinfo: str

    @classmethod
    def parse(cls, text: str, query: str = "") -> Self:
        """Raises a `ValueError` that repeats nothing of the URL, which may hold a secret."""
        text = text.strip()
        if _CONTROL.search(text):
            raise ValueError("it holds a control character")
        try:
            parts = parse.urlsplit(text)
        except ValueError:
            raise ValueError("its host is malformed") from None
        if parts.scheme not in _PORTS:
            raise ValueError("it does not begin with http:// or https://")
        userinfo, _, endpoint = parts.netloc.rpartition("@")
        host, port = parse_endpoint(endpoint)
        query = "&".join(filter(None, (parts.query, query)))
        target = (parts.path or "/") + (f"?{query}" if query else "")
        target = _UNESCAPED.sub(
            lambda match: parse.quote(match[0], errors="surrogateescape"), target
        )
        return cls(parts.scheme, host, port or _PORTS[parts.scheme], target, userinfo)

    @property
    def origin(self) -> str:
        """All that a message may say of the URL."""
        return f"{self.scheme}://{format_endpoint(self.host, self.port)}"

    def __str__(self) -> str:
        return self.origin.removesuffix(f":{_PORTS[self.scheme]}") + self.target


@dataclass(frozen=True, slots=True)
class Request:
    method: str
    url: Url
    headers: Mapping[str, str]
    body: bytes | None

    @classmethod
    def from_params(cls, params: Json) -> Self:
        url = url_param(params["url"], params.get("query"))
        headers = headers_param(params.get("headers", {}))
        implied = {}
        if url.userinfo:
            user, _, password = url.userinfo.partition(":")
            credentials = base64.b64encode(parse.unquote_to_bytes(f"{user}:{password}"))
            implied["Authorization"] = f"Basic {credentials.decode()}"
        if "json" in params:
            implied["Content-Type"] = "application/json"
            body = values.encode(params["json"])
        else:
            body = as_text(params.get("body", "")).encode()
        given = {name.lower() for name in headers}
        headers |= {name: value for name, value in implied.items() if name.lower() not in given}
        return cls(method_of(params), url, headers, body or None)

    def redirected(self, status: int, location: str) -> Self:
        """The next request, by the rules of the Fetch standard. Raises `ValueError`."""
        try:
            absolute = parse.urljoin(str(self.url), location)
        except ValueError:
            raise ValueError("its host is malformed") from None
        url = Url.parse(absolute)
        headers = dict(self.headers)
        if url.origin != self.url.origin:
            headers = {k: v for k, v in headers.items() if k.lower() in _HARMLESS_HEADERS}
        if (status == 303 and self.method != "HEAD") or (status < 303 and self.method == "POST"):
            headers = {k: v for k, v in headers.items() if not k.lower().startswith("content-")}
            return replace(self, method="GET", url=url, headers=headers, body=None)
        return replace(self, url=url, headers=headers)


def method_of(params: Json) -> str:
    """Empty while it is still a template."""
    method = params.get("method") or "GET"
    return method.upper() if isinstance(method, str) else ""


def url_param(text: str, query: Mapping[str, Json] | None = None) -> Url:
    pairs = [
        (name, as_text(item))
        for name, value in (query or {}).items()
        for item in (value if isinstance(value, list) else [value])
    ]
    try:
        return Url.parse(text, parse.urlencode(pairs, quote_via=parse.quote) if pairs else "")
    except ValueError as error:
        raise ObjectionError(
            "url", f"invalid url: {error}", "write it as https://host/path"
        ) from None


def headers_param(given: Mapping[str, Json]) -> dict[str, str]:
    headers = {k: as_text(v) for k, v in given.items() if k.lower() not in _FRAMING_HEADERS}
    for name, value in headers.items():
        if _CONTROL.search(value):
            raise ObjectionError(
                "headers",
                f"header {quote(name)} holds a line break or another control character",
                "remove it, or send the value in the body",
            )
    return headers
