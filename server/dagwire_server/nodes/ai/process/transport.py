"""Carries the SDKs' requests by aiohttp, which reads a stream at a fraction of httpx's cost."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from urllib.request import getproxies_environment, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from dagwire_server.base.limits import HTTP_CONNECT_SECONDS, MIB, MODEL_SILENCE_SECONDS
from dagwire_server.nodes.ai.limits import (
    BATCH_SECONDS,
    BATCH_SECONDS_PER_STREAM,
    LONGEST_BATCH_SECONDS,
)
from dagwire_server.nodes.ai.process.events import EventRewriter
from dagwire_server.nodes.network.proxies import may_use_proxy
from dagwire_server.nodes.services_file import CLOUD_KINDS, Provider, as_texts

_KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")
_HIDDEN_HEADERS = (b"content-encoding", b"content-length", b"transfer-encoding", b"location")
"""The body is decoded and rewritten here, and no SDK may follow a redirect with a key."""

on_accepted: ContextVar[Callable[[], None]] = ContextVar("on_accepted")
"""The library tells of a stream only at its first event, but a model that thinks is paid for."""
asked_path: ContextVar[str] = ContextVar("asked_path")
"""Of the call's latest request."""


def http_client(provider: Provider) -> httpx2.AsyncClient:
    timeout = httpx2.Timeout(MODEL_SILENCE_SECONDS, connect=HTTP_CONNECT_SECONDS)
    return httpx2.AsyncClient(transport=_Transport(provider), timeout=timeout, trust_env=False)


@cache
def proxy_for(origin: str) -> str | None:
    if not may_use_proxy(origin) or proxy_bypass(URL(origin).host_port_subcomponent or ""):
        return None
    proxies = getproxies_environment()
    proxy = proxies.get("https") or proxies.get("all")
    return proxy if not proxy or "://" in proxy else f"http://{proxy}"


class _Transport(httpx2.AsyncBaseTransport):
    def __init__(self, provider: Provider) -> None:
        self._headers = as_texts(provider.headers)
        # An SDK insists on a key, so it was given a placeholder.
        is_keyless = not provider.key and provider.kind not in CLOUD_KINDS
        self._dropped = ("accept-encoding", *(_KEY_HEADERS if is_keyless else ()))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        headers = request.headers.copy()
        for name in self._dropped:
            headers.pop(name, None)
        headers.update(self._headers)
        url = URL(str(request.url), encoded=True)
        asked_path.set(url.path)
        with _as_httpx_errors(httpx2.ConnectError):
            response = await _session().request(
                request.method,
                url,
                headers=headers.multi_items(),
                data=await request.aread(),
                allow_redirects=False,
                proxy=proxy_for(str(url.origin())),
            )
        if response.status == 200:
            on_accepted.get()()
        rewriter = None
        if response.status == 200 and url.path.endswith(
            ("/completions", "/responses", "/messages")
        ):
            rewriter = EventRewriter(is_chat=url.path.endswith("/completions"))
        kept = [pair for pair in response.raw_headers if pair[0].lower() not in _HIDDEN_HEADERS]
        return httpx2.Response(response.status, headers=kept, stream=_Body(response, rewriter))


class _Body(httpx2.AsyncByteStream):
    """It is read at intervals, so that the library, the engine and the log all get batches."""

    _open = 0

    def __init__(self, response: aiohttp.ClientResponse, rewriter: EventRewriter | None) -> None:
        self._response = response
        self._rewriter = rewriter

    async def __aiter__(self) -> AsyncIterator[bytes]:
        content, rewriter = self._response.content, self._rewriter
        _Body._open += 1
        try:
            with _as_httpx_errors(httpx2.ReadError):
                while data := await self._read():
                    if batch := rewriter.feed(data) if rewriter else data:
                        yield batch
                        if not content.is_eof() and not content.exception():
                            await self._pause()
            if rewriter:
                yield rewriter.finish()
        finally:
            _Body._open -= 1

    async def aclose(self) -> None:
        self._response.release()

    async def _read(self) -> bytes:
        content = self._response.content
        # aiohttp's public methods withhold what had arrived before a connection broke.
        return (content.exception() and content._read_nowait(-1)) or await content.readany()

    async def _pause(self) -> None:
        seconds = max(BATCH_SECONDS, _Body._open * BATCH_SECONDS_PER_STREAM)
        with suppress(TimeoutError, aiohttp.ClientError):  # The next read raises it again.
            async with asyncio.timeout(min(seconds, LONGEST_BATCH_SECONDS)):
                await self._response.content.wait_eof()


@cache
def _session() -> aiohttp.ClientSession:
    """The engine's slots limit the calls, so connections have no limit of their own."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context()),
        timeout=aiohttp.ClientTimeout(
            sock_connect=HTTP_CONNECT_SECONDS, sock_read=MODEL_SILENCE_SECONDS
        ),
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=MIB,
    )


@contextmanager
def _as_httpx_errors(kind: type[httpx2.TransportError]) -> Iterator[None]:
    try:
        yield
    except aiohttp.ClientHttpProxyError as error:  # Its text has the proxy's password.
        raise kind(f"the proxy answered HTTP {error.status}") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise kind(str(error) or type(error).__name__) from None
