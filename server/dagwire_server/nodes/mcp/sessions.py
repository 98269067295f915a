"""The session that all nodes share with one MCP server, and its replacement after a failure."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from mcp.types import INVALID_PARAMS, METHOD_NOT_FOUND

from dagwire.authoring import NodeError
from dagwire_server.base.limits import (
    HTTP_CONNECT_SECONDS,
    LONGEST_RETRY_AFTER_SECONDS,
    MCP_OPENING_SECONDS,
    Limits,
)
from dagwire_server.base.values import quote
from dagwire_server.nodes.mcp.stdio import StdioServer
from dagwire_server.nodes.network.proxies import proxy_options
from dagwire_server.nodes.network.response import Response
from dagwire_server.nodes.process.supervisor import Supervisor
from dagwire_server.nodes.services_file import McpServer, as_texts

type _Transport = AbstractAsyncContextManager[Any]

_DENIED, _BUSY = (401, 403), (429, 503)

for _chatty in "httpx2", "mcp":  # They would log every request, and the ids of sessions.
    logging.getLogger(_chatty).setLevel(logging.WARNING)


class _Session:
    """Has a task of its own, since the SDK's client must be left by the task that entered it."""

    def __init__(self, transport: _Transport, process: StdioServer | None) -> None:
        self.process = process
        self._users = 0
        self._retired = False
        self._unused = asyncio.Event()
        self._opened = asyncio.Event()
        self._client: Client | Exception = ConnectionAbortedError("the session was closed")
        self.task = asyncio.create_task(self._hold(transport))

    @property
    def usable(self) -> bool:
        return not (self._retired or (self.process and self.process.gone))

    async def use[Result](self, action: Callable[[Client], Awaitable[Result]]) -> Result:
        self._users += 1
        try:
            await self._opened.wait()
            if isinstance(self._client, Exception):
                raise _NotOpenedError from self._client
            return await action(self._client)
        finally:
            self._users -= 1
            self._close_if_unused()

    def retire(self) -> None:
        """Take no more calls, but let those that are under way finish."""
        self._retired = True
        self._close_if_unused()

    def _close_if_unused(self) -> None:
        if self._retired and not self._users:
            self._unused.set()

    async def _hold(self, transport: _Transport) -> None:
        try:
            async with (
                asyncio.timeout(MCP_OPENING_SECONDS) as opening,
                _client(transport) as client,
            ):
                opening.reschedule(None)
                if self.process:  # Older servers complain at length of the SDK's first request.
                    self.process.last_words.clear()
                self._client = client
                self._opened.set()
                await self._unused.wait()
        except Exception as error:
            self._client = error
        finally:
            self._retired = True
            self._opened.set()


def _client(transport: _Transport) -> Client:
    # The SDK would throw away a result that misses its schema, though the tool has done its work.
    return Client(transport, validate_tool_results=False)


class _NotOpenedError(Exception):
    """Its cause says why."""


class _RefusedError(httpx2.RequestError):
    """An HTTP status that the SDK would hide. It hands this kind of error to the caller."""

    def __init__(self, response: httpx2.Response) -> None:
        super().__init__(f"HTTP {response.status_code} {response.reason_phrase}".strip())
        self.is_denied = response.status_code in _DENIED
        self.retry_after = Response(
            response.status_code, dict(response.headers), b"", None
        ).retry_after


async def _raise_refusal(response: httpx2.Response) -> None:
    request, status = response.request, response.status_code
    # A gateway may deny the newest protocol's opening request and allow the older one.
    is_probe = request.headers.get("mcp-method") == "server/discover"
    if request.method == "POST" and (status in _BUSY or (status in _DENIED and not is_probe)):
        raise _RefusedError(response)


class Sessions:
    def __init__(
        self, name: str, server: McpServer, supervisor: Supervisor, limits: Limits
    ) -> None:
        self._name = name
        self._server = server
        self._supervisor = supervisor
        self._limits = limits
        self._current: _Session | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def use[Result](self, action: Callable[[Client], Awaitable[Result]]) -> Result:
        """Raises `NodeError`."""
        session = self._session()
        try:
            try:
                return await session.use(action)
            except SessionNotFoundError:  # The server has restarted, and did nothing.
                session.retire()
                session = self._session()
                return await session.use(action)
        except (MCPError, _NotOpenedError) as error:
            failure = self._failure(error, session)
            # Over HTTP, servers report a lost session in many ways. A process just ends.
            is_refusal = isinstance(_first_cause(error), _RefusedError)
            if failure.retryable and not (session.process or is_refusal):
                session.retire()
            raise failure from None

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _session(self) -> _Session:
        if self._current and self._current.usable:
            return self._current
        if self._current:
            self._current.retire()
        if self._server.url:
            self._current = _Session(self._over_http(), None)
        else:
            process = StdioServer(self._name, self._server, self._limits)
            self._current = _Session(process.connect(self._supervisor), process)
        self._tasks.add(self._current.task)
        self._current.task.add_done_callback(self._tasks.discard)
        return self._current

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        server = self._server
        bearer = {"Authorization": f"Bearer {server.key}"} if server.key else {}
        # In a thread, since it reads the system's certificates.
        http = await asyncio.to_thread(
            lambda: httpx2.AsyncClient(
                headers=bearer | as_texts(server.headers),
                timeout=httpx2.Timeout(None, connect=HTTP_CONNECT_SECONDS),
                limits=httpx2.Limits(max_connections=None),
                event_hooks={"response": [_raise_refusal]},
                **proxy_options(server.url),
            )
        )
        transport = streamable_http_client(
            server.url,
            http_client=http,
            max_sse_event_size=self._limits.value_bytes,
            keep_open_on_network_error=True,  # One call's trouble must not end the others.
        )
        async with http, transport as streams:
            yield streams

    def _failure(self, error: Exception, session: _Session) -> NodeError:
        who = f"the MCP server {quote(self._name)}"
        if session.process and session.process.overflow:
            return NodeError(session.process.overflow, reason="LIMIT_EXCEEDED", retryable=False)
        if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
            hopeless = error.code in (INVALID_PARAMS, METHOD_NOT_FOUND)
            return NodeError(f"{who} answered: {error}", retryable=not hopeless)
        cause = _first_cause(error)
        if isinstance(cause, _RefusedError):
            if cause.is_denied:
                message = f"{who} answered {cause}: check its key in the services file"
                return NodeError(message, retryable=False)
            return NodeError(
                f"{who} answered {cause}",
                retryable=cause.retry_after <= LONGEST_RETRY_AFTER_SECONDS,
                retry_after=min(cause.retry_after, LONGEST_RETRY_AFTER_SECONDS),
            )
        trouble = "cannot be used" if isinstance(error, _NotOpenedError) else "was lost"
        detail = str(cause) or type(cause).__name__
        last_words = session.process.last_words if session.process else ()
        return NodeError(
            "\n".join([f"{who} {trouble}: {detail}", *last_words]),
            retryable=cause.retryable if isinstance(cause, NodeError) else True,
        )


def _first_cause(error: BaseException) -> BaseException:
    """What lies under the SDK's wrappers and task groups."""
    while True:
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        elif isinstance(error, (_NotOpenedError, ConnectionClosedError)) and error.__cause__:
            error = error.__cause__
        else:
            return error
