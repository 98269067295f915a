"""An HTTP request as data: made from params, and remade for a redirect. Pure."""

import base64
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self
from urllib import parse

from dagwire.file_values import FileValue, is_file
from dagwire_server.base import values
from dagwire_server.base.values import Json, quote
from dagwire_server.nodes.builtin import ObjectionError, as_text
from dagwire_server.nodes.network.addresses import (
    Address,
    AddressRules,
    format_endpoint,
    parse_endpoint,
)
from dagwire_server.nodes.network.multipart import Piece, encode_form, file_param

TOKEN_PATTERN = "^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"
"""A method or a header's name."""

# Many URLs share few origins, so each origin is parsed and checked once.
_CACHED_ORIGINS = 1024
_PORTS = {"http": 80, "https": 443}
_URL = re.compile(r"(https?)://([^/?#]*)([^?#]*)\??([^#]*)", re.IGNORECASE | re.ASCII)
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
    "traceparent",
    "user-agent",
}


@dataclass(frozen=True, slots=True, eq=False)
class Origin:
    """Hashed by identity, which is quick. Two that are the same have the same text."""

    scheme: str
    host: Address | str
    port: int
    authority: str
    """The host, with the port unless that is the scheme's own."""

    def __str__(self) -> str:
        """All that a message may say of a URL."""
        return f"{self.scheme}://{format_endpoint(self.host, self.port)}"


class Url(NamedTuple):
    """Sent as these parts, so that the host that is checked is the host that is called."""

    origin: Origin
    path: str
    query: str
    """Escapes stay as they were written, here and in the path, since a signature covers them."""
    userinfo: str

    @classmethod
    def parse(cls, text: str, added_query: str = "") -> Self:
        """Raises a `ValueError` that repeats nothing of the URL, which may hold a secret."""
        text = text.strip()
        if _CONTROL.search(text):
            raise ValueError("it holds a control character")
        if not (parts := _URL.match(text)):
            raise ValueError("it does not begin with http:// or https://")
        scheme, authority, path, query = parts.groups()
        userinfo, _, endpoint = authority.rpartition("@")
        if added_query:
            query = f"{query}&{added_query}" if query else added_query
        return cls(_origin(scheme, endpoint), _escape(path or "/"), _escape(query), userinfo)

    def __str__(self) -> str:
        query = f"?{self.query}" if self.query else ""
        return f"{self.origin.scheme}://{self.origin.authority}{self.path}{query}"


class Request(NamedTuple):
    method: str
    url: Url
    headers: Mapping[str, str]
    body: Sequence[Piece]

    @property
    def files(self) -> list[FileValue]:
        return [piece for piece in self.body if not isinstance(piece, bytes)]

    @classmethod
    def from_params(cls, params: Json, traceparent: str = "") -> Self:
        url = url_param(params["url"], params.get("query"))
        headers = headers_param(params["headers"]) if "headers" in params else {}
        implied = {"traceparent": traceparent} if traceparent else {}
        if url.userinfo:
            user, _, password = url.userinfo.partition(":")
            credentials = base64.b64encode(parse.unquote_to_bytes(f"{user}:{password}"))
            implied["Authorization"] = f"Basic {credentials.decode()}"
        body: list[Piece]
        if "json" in params:
            implied["Content-Type"] = "application/json"
            body = [values.encode(params["json"])]
        elif "multipart" in params:
            # A Content-Type of the node's own could not name the boundary.
            headers = {k: v for k, v in headers.items() if k.lower() != "content-type"}
            implied["Content-Type"], body = encode_form(params["multipart"])
        elif is_file(content := params.get("body", "")):
            body = [file := file_param("body", content)]
            implied["Content-Type"] = file["media_type"]
        else:
            body = [as_text(content).encode()] if content != "" else []
        for name, value in implied.items():
            if name.lower() not in map(str.lower, headers):
                headers[name] = value
        return cls(method_of(params), url, headers, body)

    def redirected(self, status: int, location: str) -> Self:
        """The next request, by the rules of the Fetch standard. Raises `ValueError`."""
        try:
            absolute = parse.urljoin(str(self.url), location)
        except ValueError:
            raise ValueError("its host is malformed") from None
        url = Url.parse(absolute)
        headers = dict(self.headers)
        if str(url.origin) != str(self.url.origin):
            headers = {k: v for k, v in headers.items() if k.lower() in _HARMLESS_HEADERS}
        if (status == 303 and self.method != "HEAD") or (status < 303 and self.method == "POST"):
            headers = {k: v for k, v in headers.items() if not k.lower().startswith("content-")}
            return self._replace(method="GET", url=url, headers=headers, body=())
        return self._replace(url=url, headers=headers)


@lru_cache(_CACHED_ORIGINS)
def check_origin(origin: Origin, rules: AddressRules) -> None:
    rules.check("url", origin.host, origin.port)


def method_of(params: Json) -> str:
    """Empty while it is still a template."""
    sends = "json" in params or "multipart" in params or params.get("body", "") != ""
    method = params.get("method") or ("POST" if sends else "GET")
    return method.upper() if isinstance(method, str) else ""


def url_param(text: str, query: Mapping[str, Json] | None = None) -> Url:
    try:
        return Url.parse(text, _encode_query(query) if query else "")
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


def _encode_query(query: Mapping[str, Json]) -> str:
    pairs = [
        (name, as_text(item))
        for name, value in query.items()
        for item in (value if isinstance(value, list) else [value])
    ]
    return parse.urlencode(pairs, quote_via=parse.quote)


@lru_cache(_CACHED_ORIGINS)
def _origin(scheme: str, endpoint: str) -> Origin:
    try:
        scheme = parse.urlsplit(f"{scheme}://{endpoint}").scheme
    except ValueError:
        raise ValueError("its host is malformed") from None
    host, port = parse_endpoint(endpoint)
    port = port or _PORTS[scheme]
    authority = format_endpoint(host, port).removesuffix(f":{_PORTS[scheme]}")
    return Origin(scheme, host, port, authority)


def _escape(text: str) -> str:
    return _UNESCAPED.sub(lambda match: parse.quote(match[0], errors="surrogateescape"), text)
