"""The HTTP connections that all runs share. Importing it imports aiohttp."""

import socket
from typing import Any

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base.limits import HTTP_CONNECT_SECONDS, KIB, Limits
from dagwire_server.nodes.large_data import Reservation
from dagwire_server.nodes.network.addresses import AddressRules, format_endpoint, parse_host
from dagwire_server.nodes.network.bodies import WRITE_BYTES, StreamedBody, read_whole, save_as_file
from dagwire_server.nodes.network.lookup import addresses_of, cause_of
from dagwire_server.nodes.network.request import Request, Url, check_origin
from dagwire_server.nodes.network.response import NoResponseError, Response

_FIRST_BUFFER_BYTES = 16 * KIB
"""What is read ahead of a response until it has its memory. Thousands may be waiting for theirs."""
_UNHURRIED = aiohttp.ClientTimeout(total=None, sock_connect=HTTP_CONNECT_SECONDS)


class HttpClient:
    def __init__(self, rules: AddressRules, proxy: Url | None, limits: Limits) -> None:
        self._rules = rules
        self._proxy = proxy
        self._limits = limits
        self._silence = limits.network_silence_ms / 1000
        self._impatient = aiohttp.ClientTimeout(
            total=None, sock_connect=HTTP_CONNECT_SECONDS, sock_read=self._silence
        )
        # With a proxy, aiohttp looks up only the proxy's own name, which the operator has chosen.
        resolver = None if proxy else _CheckingResolver(rules)
        self._session = aiohttp.ClientSession(
            # The engine's slots already bound the connections.
            connector=aiohttp.TCPConnector(limit=0, resolver=resolver),
            proxy=proxy and _with_password(proxy),
            read_bufsize=_FIRST_BUFFER_BYTES,
            cookie_jar=aiohttp.DummyCookieJar(),
            trust_env=False,
            headers={"User-Agent": "dagwire"},
            skip_auto_headers=["Content-Type"],
        )

    async def exchange(
        self, request: Request, ctx: NodeContext, reservation: Reservation
    ) -> Response:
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
        body = self._body(request, ctx)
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
                data=body,
                # A node with a timeout has said itself how long it will wait.
                timeout=_UNHURRIED if ctx.timeout else self._impatient,
                allow_redirects=False,
                **options,
            ) as response:
                return await self._read(response, ctx, reservation)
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
        except (aiohttp.ClientError, TimeoutError) as error:
            stopped_by = (body.error if isinstance(body, StreamedBody) else None) or error
            if isinstance(stopped_by, NodeError):
                raise stopped_by from None
            if isinstance(stopped_by, TimeoutError):
                raise NoResponseError(
                    f"{url.origin} was silent for {self._limits.network_silence_ms:,} ms "
                    "(network_silence_ms): to wait longer, give the node a timeout"
                ) from None
            lost = isinstance(error, aiohttp.ClientConnectionError)
            what = "closed the connection" if lost else "sent a malformed or incomplete response"
            raise NoResponseError(f"{url.origin} {what}") from None

    async def close(self) -> None:
        await self._session.close()

    def _body(self, request: Request, ctx: NodeContext) -> bytes | StreamedBody | None:
        match request.body:
            case []:
                return None
            case [bytes(small)] if len(small) <= WRITE_BYTES:
                return small
        return StreamedBody(request.body, ctx, None if ctx.timeout else self._silence)

    async def _pinned_address(self, url: Url) -> str:
        """What the proxy is given in place of a name, which it could resolve to something else."""
        host, port = url.origin.host, url.origin.port
        if not isinstance(host, str) or self._rules.trusts(host, port):
            return ""
        permitted = self._rules.choose("url", host, port, await addresses_of(host))
        # IPv4 comes first, since the proxy may have no route to the others.
        return format_endpoint(parse_host(min(permitted, key=lambda each: ":" in each)), port)

    async def _read(
        self, response: aiohttp.ClientResponse, ctx: NodeContext, reservation: Reservation
    ) -> Response:
        """A failure's body is never a file, since it says what went wrong."""
        head = Response(response.status, _headers(response), b"", response.charset)
        if head.location:
            return head
        if ctx.params.get("response") == "blob" and head.succeeds(ctx.params.get("ok_status", ())):
            return head._replace(body=await save_as_file(response, ctx, self._limits))
        return head._replace(body=await read_whole(response, reservation, self._limits))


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
