"""The `http` type: follow the redirects, and decide what a failure means for the next attempt."""

from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cache
from importlib import import_module

from dagwire.authoring import NodeContext, NodeError
from dagwire_server.base.errors import StartupError
from dagwire_server.base.limits import (
    HTTP_REDIRECTS,
    LONGEST_RETRY_AFTER_SECONDS,
    Limits,
)
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.base.values import Json
from dagwire_server.graph.catalogue import NOT_RESENT, TypeInfo
from dagwire_server.nodes.builtin import (
    SCALAR,
    Builtin,
    ObjectionError,
    described,
    known,
    object_schema,
    review_by,
)
from dagwire_server.nodes.extras import on_first_use
from dagwire_server.nodes.large_data import Reservation, Reservations, check_output_fits
from dagwire_server.nodes.network.addresses import AddressRules
from dagwire_server.nodes.network.request import (
    TOKEN_PATTERN,
    Request,
    Url,
    check_origin,
    headers_param,
    method_of,
    url_param,
)
from dagwire_server.nodes.network.response import NoResponseError, Response

type Exchange = Callable[[Request, NodeContext, Reservation], Awaitable[Response]]

_METHODS = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"]
_REPEATABLE = {"GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE"}  # RFC 9110, section 9.2.2

_HTTP = TypeInfo(
    name="http",
    description="Send an HTTP request. A status of 400 or more fails the node.",
    params_schema=object_schema(
        ["url"],
        url=described("string", "An http:// or https:// URL."),
        method=described(
            "string",
            "The default is GET, or POST with a body, json or multipart.",
            pattern=f"^$|{TOKEN_PATTERN}",
            examples=_METHODS,
        ),
        headers=described(
            "object",
            "The request's headers.",
            propertyNames={"pattern": TOKEN_PATTERN},
            additionalProperties=SCALAR,
        ),
        query=described(
            "object",
            "Added to the URL's query, percent-encoded. A list repeats its name.",
            additionalProperties={"type": [*SCALAR["type"], "array"], "items": SCALAR},
        ),
        body=described(None, "The body: text, a file, or any other value as JSON."),
        json=described(None, "A value to send as application/json, instead of body."),
        multipart=described(
            "object",
            "A form to send as multipart/form-data, instead of body. A field is text, a file, "
            "{content, filename, media_type}, or a list of these.",
        ),
        response=described(
            "string", "How the body is given: blob for a file, of any size.", enum=["text", "blob"]
        ),
        ok_status=described(
            "array",
            "Statuses that succeed although they are 400 or more.",
            items={"type": "integer", "minimum": 100, "maximum": 599},
        ),
    ),
    output_schema=object_schema(
        ["status_code", "headers", "body"],
        status_code=described("integer", "The status of the last response."),
        headers=described("object", "By lower-case name.", additionalProperties={"type": "string"}),
        body=described(
            None,
            "The body as text, in base64 if it is not text, or as a file.",
            type=["string", "object"],
        ),
        encoding=described("string", "Present if the body is not text.", enum=["base64"]),
        json=described(None, "The body, parsed, if it is JSON."),
    ),
    waits_on_network=True,
    only_reads=lambda params: method_of(params) in ("GET", "HEAD"),
    never_resent=lambda params: method_of(params) not in _REPEATABLE,
    text_params=frozenset({"headers", "query", "body", "multipart"}),
    url_params=frozenset({"url"}),
)


def http_type(
    rules: AddressRules, proxy: str, limits: Limits, memory: MemoryBudget, resources: AsyncExitStack
) -> Builtin:
    reservations = Reservations(memory)
    proxy_url = _parse_proxy(proxy) if proxy else None

    # Importing on first use spares every start the time, and the thread spares the other runs.
    imported = on_first_use(import_module)

    @cache
    def open_client() -> Exchange:
        from dagwire_server.nodes.network.client import HttpClient

        client = HttpClient(rules, proxy_url, limits)
        resources.push_async_callback(client.close)
        return client.exchange

    def check(params: Json) -> None:
        if len(given := [name for name in ("body", "json", "multipart") if name in params]) > 1:
            message = f"{given[0]} and {given[1]} exclude each other"
            raise ObjectionError(given[1], message, "give one of them")
        if headers := known(params, "headers"):
            headers_param(headers)
        if (text := known(params, "url")) is not None:
            check_origin(url_param(text).origin, rules)

    async def run(ctx: NodeContext) -> Json:
        await imported("dagwire_server.nodes.network.client")
        async with reservations.new() as reservation:
            output = await _call(ctx, open_client(), reservation)
            check_output_fits(output, "body", limits, "response")
            return output

    return Builtin(replace(_HTTP, review=review_by(check)), run)


def _parse_proxy(text: str) -> Url:
    try:
        url = Url.parse(text)
        if url.path != "/" or url.query:
            raise ValueError("it has a path")
    except ValueError as error:
        raise StartupError(f"--proxy takes http://[USER:PASSWORD@]HOST:PORT, but {error}") from None
    return url


async def _call(ctx: NodeContext, exchange: Exchange, reservation: Reservation) -> Json:
    request = Request.from_params(ctx.params, ctx.traceparent)
    if request.files or ctx.params.get("response") == "blob":
        await reservation.for_files()
    for file in request.files:
        async with ctx.open(file):  # One that is missing fails the node before anything is sent.
            pass
    method = request.method
    may_have_acted = False
    try:
        for _ in range(HTTP_REDIRECTS + 1):
            response = await exchange(request, ctx, reservation)
            if not response.location:
                may_have_acted |= response.outcome_unknown
                return _conclude(request, response, ctx.params.get("ok_status", ()))
            request = _follow(request, response.status, response.location)
            # A server that sends the client on to a GET has dealt with the POST.
            may_have_acted = request.method != method
        raise NodeError(f"more than {HTTP_REDIRECTS} redirects", retryable=False)
    except NoResponseError as error:
        failure, may_have_acted = NodeError(str(error)), True
    except NodeError as error:
        failure = error

    if failure.retryable and may_have_acted and not (ctx.idempotent or method in _REPEATABLE):
        raise NodeError(f"{failure.message}: {NOT_RESENT}", output=failure.output, retryable=False)
    raise failure


def _follow(request: Request, status: int, location: str) -> Request:
    try:
        return request.redirected(status, location)
    except ValueError as error:
        message = f"{request.url.origin} redirects to an invalid URL: {error}"
        raise NodeError(message, retryable=False) from None


def _conclude(request: Request, response: Response, ok_status: Json) -> Json:
    if response.succeeds(ok_status):
        return response.output()
    message = f"{request.method} {request.url.origin} answered HTTP {response.status}"
    if response.asks_too_long:
        message += f", with a Retry-After of more than {LONGEST_RETRY_AFTER_SECONDS:,} seconds"
    raise NodeError(
        message,
        output=response.output(),
        retryable=response.may_improve,
        retry_after=min(response.retry_after, LONGEST_RETRY_AFTER_SECONDS),
    )
