"""What the providers' SDKs have in common: their set-up, and what their errors mean."""

import logging
from abc import ABC, abstractmethod
from dataclasses import replace
from types import ModuleType
from typing import Any

import httpx2

from dagwire.authoring import NodeError
from dagwire_server.base.limits import (
    HTTP_CONNECT_SECONDS,
    LONGEST_RETRY_AFTER_SECONDS,
    MODEL_SILENCE_SECONDS,
)
from dagwire_server.base.values import Json, quote
from dagwire_server.nodes.ai.exchange import Question, Reply
from dagwire_server.nodes.network.proxies import proxy_options
from dagwire_server.nodes.network.response import Response
from dagwire_server.nodes.services_file import Provider, as_texts

_PROTOCOL_HEADERS = (
    "accept",
    "anthropic-version",
    "connection",
    "content-",
    "host",
    "user-agent",
    "x-stainless-",
)
_HOPELESS = ("insufficient_quota", "invalid_request_error")

logging.getLogger("httpx2").setLevel(logging.WARNING)  # It would log every request.


class ModelClient(ABC):
    """One provider. Making one takes long, and is done off the event loop."""

    def __init__(self, name: str, provider: Provider, sdk: ModuleType, client_type: Any) -> None:
        self._name = quote(name)
        self._sdk = sdk
        self._client = client_type(
            # Given no key, an SDK would look for one in the environment.
            api_key=provider.key or "none",
            base_url=provider.base_url,
            max_retries=0,  # The engine's retries are durable and visible, and hold no slot.
            timeout=httpx2.Timeout(MODEL_SILENCE_SECONDS, connect=HTTP_CONNECT_SECONDS),
            http_client=sdk.DefaultAsyncHttpxClient(
                follow_redirects=False,
                event_hooks={"request": [self._set_headers]},
                **proxy_options(provider.base_url),
            ),
        )
        self._headers = httpx2.Headers(self._client.auth_headers if provider.key else {})
        self._headers.update(as_texts(provider.headers))

    async def ask(self, question: Question, reply: Reply) -> None:
        """Fill `reply` in, or raise `NodeError`."""
        try:
            async with await self._open(question) as stream:
                reply.begun = True
                await self._read(stream, reply)
        except (self._sdk.APIConnectionError, httpx2.RequestError) as error:
            cause = error.__cause__ or error
            trouble = "broke off its reply" if reply.begun else "cannot be reached"
            detail = str(cause) or type(cause).__name__
            raise NodeError(f"the provider {self._name} {trouble}: {detail}") from None
        except self._sdk.APIError as error:
            raise self._failure(error, reply.begun) from None

    async def close(self) -> None:
        await self._client.close()

    @abstractmethod
    def _enforces(self, schema: Json) -> bool:
        """Whether the provider can be asked to hold the reply to this schema."""

    @abstractmethod
    async def _send(self, question: Question) -> Any:
        """Give the SDK's stream."""

    @abstractmethod
    async def _read(self, stream: Any, reply: Reply) -> None: ...

    async def _open(self, question: Question) -> Any:
        # Beside tools, a schema makes some servers refuse, and others suppress every call.
        if question.schema and not question.tools and self._enforces(question.schema):
            try:
                return await self._send(question)
            except self._sdk.BadRequestError, self._sdk.UnprocessableEntityError:
                pass  # Only the provider knows which models and keywords it supports.
        return await self._send(replace(question, schema=None))

    async def _set_headers(self, request: httpx2.Request) -> None:
        """An SDK adds headers from its own vendor's variables, whoever is at the address."""
        for name in [name for name in request.headers if not name.startswith(_PROTOCOL_HEADERS)]:
            del request.headers[name]
        request.headers.update(self._headers)

    def _failure(self, error: Any, in_stream: bool) -> NodeError:
        body = error.body.get("error", error.body) if isinstance(error.body, dict) else None
        detail = body if isinstance(body, dict) else {}
        message = detail.get("message") or error.message
        kinds = detail.get("type"), detail.get("code")
        if in_stream or not isinstance(error, self._sdk.APIStatusError):
            message = f"the provider {self._name} broke off its reply: {message}"
            return NodeError(message, retryable=not any(kind in _HOPELESS for kind in kinds))
        response = Response(error.status_code, dict(error.response.headers), b"", None)
        return NodeError(
            f"the provider {self._name} answered HTTP {response.status}: {message}",
            # An empty account is a 429 too.
            retryable=response.may_improve and "insufficient_quota" not in kinds,
            retry_after=min(response.retry_after, LONGEST_RETRY_AFTER_SECONDS),
        )


def given(**fields: Json) -> dict[str, Any]:
    """The fields that have a value. Providers refuse a null or an empty list for the others."""
    return {name: value for name, value in fields.items() if value not in (None, "", [], {})}
