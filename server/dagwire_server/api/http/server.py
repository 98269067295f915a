"""The HTTP server: uvicorn, inside the engine's own event loop."""

import asyncio
import contextlib
import socket
from http import HTTPStatus

import uvicorn

from dagwire_server.api.http.asgi import Receive, Request, Scope, Send, json_response
from dagwire_server.api.http.assets import read_assets, serve_asset
from dagwire_server.api.http.connect import ConnectApplication
from dagwire_server.api.service import Service
from dagwire_server.config import Config


class _Uvicorn(uvicorn.Server):
    def capture_signals(self):
        return contextlib.nullcontext()


class HttpServer:
    def __init__(self, config: Config, grpc_address: str) -> None:
        host, _, port = (config.http or "127.0.0.1:0").rpartition(":")
        self._socket = socket.create_server((host, int(port)))
        self.link = f"http://{host}:{self._socket.getsockname()[1]}/"
        self._serving = None

    async def start(self, service: Service) -> None:
        self._connect = ConnectApplication(service, 97 << 20)
        self._assets = read_assets()
        self._server = _Uvicorn(
            uvicorn.Config(
                self._route,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="error",
                access_log=False,
                timeout_graceful_shutdown=1,
                headers=[("x-content-type-options", "nosniff")],
            )
        )
        self._serving = asyncio.create_task(self._server.serve([self._socket]))

    async def stop(self) -> None:
        if self._serving:
            self._server.should_exit = True
            await self._serving
        self._socket.close()

    async def _route(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"].startswith(self._connect.path):
            return await self._connect(scope, receive, send)
        request = Request(scope, receive)
        if asset := self._assets.get(request.path):
            return await serve_asset(asset, request).send(send)
        return await json_response(HTTPStatus.NOT_FOUND, {"error": "not found"}).send(send)
