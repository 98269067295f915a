"""What the library's errors mean for a node."""

import re

from pydantic_ai import exceptions

from dagwire.authoring import NodeError
from dagwire_server.base.limits import LONGEST_RETRY_AFTER_SECONDS
from dagwire_server.base.values import Json, quote
from dagwire_server.nodes.ai.exchange import Failure
from dagwire_server.nodes.ai.process.transport import asked_path
from dagwire_server.nodes.builtin import with_json
from dagwire_server.nodes.network.response import Response

_TOO_LONG = re.compile(
    r"context[ _](length|window|size)|maximum (prompt|model|sequence) length|token limit"
    r"|(prompt|input|request) (is )?too (long|large)|input token count|input length|too many input",
    re.IGNORECASE,
)
"""The library knows how the large providers say it, but not how every local server does."""
_FILTERED = re.compile(r"content[ _](filter|policy)|data_inspection_failed", re.IGNORECASE)
_HOPELESS = (exceptions.ModelQuotaExceededError, exceptions.ModelRequestRejectedError)


def failure_of(error: Exception, provider: str, *, begun: bool) -> Failure:
    """`begun` says whether some of the reply had arrived."""
    who = f"the provider {quote(provider)}"
    if isinstance(error, NodeError):
        return Failure(error.message, error.reason, error.retryable)
    if isinstance(error, exceptions.ContentFilterError):
        return Failure(f"the model refused: {error.message}", "REFUSED", retryable=False)
    if isinstance(error, exceptions.UserError | NotImplementedError) and not _is_http(error):
        return Failure(f"{who} cannot be asked this: {error}", "INVALID_PARAMS", retryable=False)
    if not isinstance(error, exceptions.ModelAPIError):
        return Failure(f"the call to {who} failed: {type(error).__name__}: {error}")
    if isinstance(error, exceptions.ModelConnectionError):
        trouble = "broke off its reply" if begun else "cannot be reached"
        return Failure(f"{who} {trouble}: {_root_cause(error)}")

    said = _message_in(error.body or getattr(error.__cause__, "body", None)) or error.message
    codes = f"{error.provider_error_code} {error.provider_error_type}"
    if (status := getattr(error.__cause__, "status_code", 0)) in range(300, 400):
        return Failure(f"{who} answered HTTP {status}: {said}", retryable=False)
    if isinstance(error, exceptions.ModelHTTPError) and not (begun or error.in_stream):
        response = Response(error.status_code, error.headers or {}, b"", None)
        wait = max(response.retry_after, error.retry_after or 0)
        if response.status in (404, 405) and (path := asked_path.get("")):
            said += f" (for {path}: check the model's name and the provider's base_url)"
        failure = Failure(
            f"{who} answered HTTP {response.status}: {said}",
            retryable=response.may_improve and wait <= LONGEST_RETRY_AFTER_SECONDS,
            retry_after=min(wait, LONGEST_RETRY_AFTER_SECONDS),
        )
    else:
        hopeless = isinstance(error, _HOPELESS) or "invalid_request_error" in codes
        failure = Failure(f"{who} broke off its reply: {said}", retryable=not hopeless)
    # An empty account is a 429 too.
    if isinstance(error, exceptions.ModelQuotaExceededError) or "insufficient_quota" in codes:
        failure.retryable = False
    elif _FILTERED.search(codes):
        failure.reason, failure.retryable = "REFUSED", False
    elif _is_too_long(error, f"{codes} {said}"):
        failure.too_long, failure.retryable = True, False
    return failure


def is_rejection(error: Exception) -> bool:
    """Whether the request itself was found wanting, so that a plainer one may do."""
    if isinstance(error, exceptions.ModelHTTPError):
        return error.status_code in (400, 422)
    return isinstance(error, exceptions.UserError | NotImplementedError)


def _is_http(error: Exception) -> bool:
    return isinstance(error, exceptions.ModelHTTPError)


def _is_too_long(error: exceptions.ModelAPIError, words: str) -> bool:
    status = getattr(error, "status_code", 0)
    if isinstance(error, exceptions.ModelContextWindowExceededError) or status == 413:
        return True
    return status != 429 and bool(_TOO_LONG.search(words))


def _message_in(body: Json) -> str:
    match body:
        case str() if isinstance(parsed := with_json({}, body).get("json"), dict | list):
            return _message_in(parsed)
        case str():
            return body
        case [first, *_]:  # Google wraps the error in an array.
            return _message_in(first)
        case dict():
            keys = "error", "Error", "message", "Message", "detail", "msg"
            return next(filter(None, (_message_in(body.get(key)) for key in keys)), "")
    return ""


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    return str(error) or type(error).__name__
