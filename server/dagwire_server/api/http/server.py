"""The HTTP server: uvicorn, inside the engine's own event loop."""

import asyncio
import contextlib
import ipaddress
import logging
import sys
from collections.abc import Generator
from urllib.parse import quote

import uvicorn

from dagwire_server.api import tls
from dagwire_server.api.asgi import Scope
from dagwire_server.api.auth.secrets import resolve_token
from dagwire_server.api.http.listener import open_socket
from dagwire_server.api.http.router import HttpRouter
from dagwire_server.api.options import ApiOptions
from dagwire_server.api.rpc.service import Service

_CLOSING_SECONDS = 1
_CANCELLING_SECONDS = 3
"""How long a handler may go on after its connection was closed."""
_IDLE_SECONDS = 75
"""Proxies keep a connection for a minute. This is longer, so they never reuse a closing one."""


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None]:
        """The application handles signals, since it drains the engines before closing ports."""
        yield


class HttpServer:
    def __init__(self, options: ApiOptions, grpc_address: str) -> None:
        """Takes the port, so that a clash is found before any run is resumed."""
        self._options = options
        self._tls = tls.http_context(options) if options.tls_cert else None
        self._socket = open_socket(options, grpc_address)
        self._running: tuple[_Uvicorn, asyncio.Task[None]] | None = None
        bound, port, *_ = self._socket.getsockname()
        host = options.http.rpartition(":")[0] if options.http else bound
        host = "localhost" if ipaddress.ip_address(bound).is_unspecified else host
        self.link = f"{'https' if self._tls else 'http'}://{host}:{port}/"

    async def start(self, service: Service) -> None:
        context = self._tls
        settings = uvicorn.Config(
            HttpRouter(service, self._options.limits, self._disconnect),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level=logging.ERROR,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            headers=[("x-content-type-options", "nosniff")],
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_CANCELLING_SECONDS,
            ssl_context_factory=(lambda *_: context) if context else None,
        )
        server = _Uvicorn(settings)
        self._running = server, asyncio.create_task(server.serve([self._socket]))
        # The token goes only to a terminal, because logs are collected.
        if sys.stderr.isatty() and not self._options.token:
            print(f"Open {self.link}#token={quote(resolve_token(''), safe='')}", file=sys.stderr)

    def _disconnect(self, scope: Scope) -> None:
        assert self._running
        for connection in [*self._running[0].server_state.connections]:
            if getattr(connection, "client", None) == scope["client"]:
                connection.transport.abort()

    async def stop(self) -> None:
        if self._running:
            server, serving = self._running
            server.should_exit = True
            await asyncio.wait([serving], timeout=_CLOSING_SECONDS)
            # A client that has stopped reading would hold its handler for ever.
            for connection in [*server.server_state.connections]:
                connection.transport.abort()
            await serving
        self._socket.close()
