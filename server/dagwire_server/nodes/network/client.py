"""The HTTP connections that all runs share. The one module that imports aiohttp."""

import socket
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from dagwire.authoring import NodeError
from dagwire_server.base.limits import HTTP_CONNECT_SECONDS, Limits
from dagwire_server.nodes.builtin import check_size
from dagwire_server.nodes.network.addresses import AddressRules, format_endpoint, parse_host
from dagwire_server.nodes.network.lookup import addresses_of, cause_of
from dagwire_server.nodes.network.request import Request, Url, check_origin
from dagwire_server.nodes.network.response import NoResponseError, Response


class HttpClient:
    def __init__(self, rules: AddressRules, proxy: Url | None, limits: Limits) -> None:
        self._rules = rules
        self._proxy = proxy
        self._limits = limits
        # With a proxy, aiohttp looks up only the proxy's own name, which the operator has chosen.
        resolver = None if proxy else _CheckingResolver(rules)
        self._session = aiohttp.ClientSession(
            # The engine's slots already bound the connections, and a node has its own timeout.
            connector=aiohttp.TCPConnector(limit=0, resolver=resolver),
            proxy=proxy and _with_password(proxy),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=HTTP_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=False,
            headers={"User-Agent": "dagwire"},
            skip_auto_headers=["Content-Type"],
        )

    async def exchange(self, request: Request) -> Response:
        """One request and its response. aiohttp's errors hold the URL, so none is passed on."""
        url = request.url
        check_origin(url.origin, self._rules)  # An IP address never meets the resolver.
        authority = url.origin.authority
        options: dict[str, Any] = {"headers": request.headers}
        if self._proxy and (address := await self._pinned_address(url)):
            if "host" not in map(str.lower, request.headers):
                options["headers"] = {"Host": authority, **request.headers}
            if url.origin.scheme == "https":
                options["server_hostname"] = str(url.origin.host).removesuffix(".")
            authority = address
        try:
            async with self._session.request(
                request.method,
                URL.build(
                    scheme=url.origin.scheme,
                    authority=authority,
                    path=url.path,
                    query_string=url.query,
                    encoded=True,
                ),
                data=request.body,
                allow_redirects=False,
                **options,
            ) as response:
                body = await self._read(response)
                return Response(response.status, _headers(response), body, response.charset)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = error.os_error if isinstance(error, aiohttp.ClientConnectorError) else error
            through = f" through the proxy {self._proxy.origin}" if self._proxy else ""
            raise NodeError(
                f"cannot connect to {url.origin}{through}: {cause_of(cause)}",
                retryable=not isinstance(error, aiohttp.ClientSSLError),
            ) from None
        except aiohttp.ClientHttpProxyError as error:
            raise NodeError(
                f"the proxy answered HTTP {error.status} when asked to connect to {url.origin}",
                retryable=Response(error.status, {}, b"", None).may_improve,
            ) from None
        except aiohttp.ClientError as error:
            lost = isinstance(error, aiohttp.ClientConnectionError)
            what = "closed the connection" if lost else "sent a malformed or incomplete response"
            raise NoResponseError(f"{url.origin} {what}") from None

    async def close(self) -> None:
        await self._session.close()

    async def _pinned_address(self, url: Url) -> str:
        """What the proxy is given in place of a name, which it could resolve to something else."""
        host, port = url.origin.host, url.origin.port
        if not isinstance(host, str) or self._rules.trusts(host, port):
            return ""
        permitted = self._rules.choose("url", host, port, await addresses_of(host))
        # IPv4 comes first, since the proxy may have no route to the others.
        return format_endpoint(parse_host(min(permitted, key=lambda each: ":" in each)), port)

    async def _read(self, response: aiohttp.ClientResponse) -> bytes:
        """aiohttp inflates a piece at a time, so a small body cannot unpack into a huge one."""
        if response.content_length and not response.content.at_eof():
            check_size("the size of the response", response.content_length, self._limits)
        chunks = []
        size = 0
        while chunk := await response.content.readany():
            size += len(chunk)
            check_size("the size of the response so far", size, self._limits)
            chunks.append(chunk)
        return b"".join(chunks)


class _CheckingResolver(AbstractResolver):
    """aiohttp connects to what this returns, so no second look-up can give another answer."""

    def __init__(self, rules: AddressRules) -> None:
        self._rules = rules

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        return [
            ResolveResult(hostname=host, host=address, port=port, family=family, proto=0, flags=0)
            for address in self._rules.choose("url", host, port, await addresses_of(host))
        ]

    async def close(self) -> None:
        pass


def _with_password(proxy: Url) -> str:
    userinfo = f"{proxy.userinfo}@" if proxy.userinfo else ""
    return f"{proxy.origin.scheme}://{userinfo}{proxy.origin.authority}"


def _headers(response: aiohttp.ClientResponse) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in response.raw_headers:
        name, value = raw_name.decode("latin-1").lower(), raw_value.decode(errors="replace")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers
