"""Ends the calls in progress of a token that is revoked."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

from google.protobuf.descriptor import MethodDescriptor

from dagwire_server.base.errors import UnauthenticatedError


class Revocation:
    def __init__(self) -> None:
        self._revoked = False
        self._waits: set[asyncio.Timeout] = set()

    def revoke(self) -> None:
        self._revoked = True
        for wait in self._waits:
            wait.reschedule(0)

    def guard(self, rpc: MethodDescriptor, method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """The same method, except that it raises UnauthenticatedError once the token is revoked."""

        async def stream(request: Any) -> AsyncGenerator[Any]:
            responses = method(self._until_revoked(request) if rpc.client_streaming else request)
            async with contextlib.aclosing(responses):
                with contextlib.suppress(StopAsyncIteration):
                    while True:
                        yield await self._call(anext, responses)
            self._check()

        return stream if rpc.server_streaming else lambda request: self._call(method, request)

    def admit(self, method: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Like `guard`, for a unary call that is to finish once it has begun."""

        async def call(request: Any) -> Any:
            self._check()
            return await method(request)

        return call

    async def _call(self, function: Callable[[Any], Any], argument: Any) -> Any:
        self._check()
        try:
            # A timeout that is never due is asyncio's way to cancel one part of a task.
            async with asyncio.timeout(None) as wait:
                self._waits.add(wait)
                try:
                    return await function(argument)
                finally:
                    self._waits.remove(wait)
        except TimeoutError:
            self._check()
            raise

    async def _until_revoked(self, requests: AsyncIterator[Any]) -> AsyncIterator[Any]:
        """A revoked client's requests are refused even if it has stopped reading responses."""
        async for request in requests:
            if self._revoked:
                return
            yield request

    def _check(self) -> None:
        if self._revoked:
            raise UnauthenticatedError("the token has been revoked")
