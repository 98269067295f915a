"""Refusals as statuses with google.rpc details, which every transport sends alike."""

import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, NamedTuple, NoReturn

import grpc
from google.rpc import error_details_pb2, status_pb2

from dagwire_server.base import errors
from dagwire_server.base.limits import STATUS_DETAIL_BYTES, STATUS_MESSAGE_BYTES
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.store.blobs.backend import MissingBytesError
from dagwire_server.store.errors import StoreError

logger = logging.getLogger(__name__)

type Context = "grpc.aio.ServicerContext[Any, Any]"

_DOMAIN = "dagwire"
_RETRY_SECONDS = 1
_CODES = {
    InvalidGraphError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.InvalidRequestError: grpc.StatusCode.INVALID_ARGUMENT,
    errors.UnauthenticatedError: grpc.StatusCode.UNAUTHENTICATED,
    errors.NotPermittedError: grpc.StatusCode.PERMISSION_DENIED,
    errors.NotFoundError: grpc.StatusCode.NOT_FOUND,
    errors.WrongStateError: grpc.StatusCode.FAILED_PRECONDITION,
    errors.RequestIdReusedError: grpc.StatusCode.ALREADY_EXISTS,
    errors.CursorOutOfRangeError: grpc.StatusCode.OUT_OF_RANGE,
    errors.OverloadedError: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: grpc.StatusCode.UNAVAILABLE,
}


class Status(NamedTuple):
    code: grpc.StatusCode
    message: str
    details: list[Any]
    """Messages of google.rpc."""


def unary[Request, Response](
    method: Callable[[Request], Awaitable[Response]],
) -> Callable[[Request, Context], Awaitable[Response]]:
    @functools.wraps(method)
    async def handle(request: Request, context: Context) -> Response:
        try:
            return await method(request)
        except Exception as error:
            await abort(context, error)

    return handle


def streaming[Request, Response](
    method: Callable[[Request], AsyncIterator[Response]],
) -> Callable[[Request, Context], AsyncIterator[Response]]:
    @functools.wraps(method)
    async def handle(request: Request, context: Context) -> AsyncIterator[Response]:
        try:
            async with contextlib.aclosing(method(request)) as responses:  # type: ignore[type-var]
                async for response in responses:
                    yield response
        except Exception as error:
            await abort(context, error)

    return handle


async def abort(context: Context, error: Exception) -> NoReturn:
    await send(context, translate(error))


async def send(context: Context, refusal: Status) -> NoReturn:
    code, message, details = refusal
    status = status_pb2.Status(code=code.value[0], message=message)
    for detail in details:
        status.details.add().Pack(detail)
    await context.abort(code, message, (("grpc-status-details-bin", status.SerializeToString()),))


def translate(error: Exception) -> Status:
    """What a caller is told. Anything but a refusal is a bug, and is only logged."""
    if isinstance(error, MissingBytesError):
        error = errors.WrongStateError(error.report())
    elif isinstance(error, StoreError):
        error = errors.UnavailableError(f"the store is failing: {error}")
    info = error_details_pb2.ErrorInfo(domain=_DOMAIN, reason="INTERNAL")
    if isinstance(error, errors.RefusedError):
        code, message, info.reason = _code_of(error), _fit(str(error)), error.reason
    else:
        logger.error("a request hit a bug", exc_info=error)
        code, message = grpc.StatusCode.INTERNAL, "internal error: see the server's log"

    details = [info]
    if isinstance(error, InvalidGraphError):
        info.metadata["fault_count"] = str(len(error.faults))
        details.append(_bad_request(error, room=STATUS_DETAIL_BYTES - len(message.encode())))
    elif isinstance(error, errors.OverloadedError):
        details.append(error_details_pb2.RetryInfo(retry_delay={"seconds": _RETRY_SECONDS}))
    return Status(code, message, details)


def _code_of(error: errors.RefusedError) -> grpc.StatusCode:
    """An error has the code of its nearest base class that has one."""
    codes = (_CODES[kind] for kind in type(error).__mro__ if kind in _CODES)
    return next(codes, grpc.StatusCode.UNKNOWN)


def _fit(message: str) -> str:
    data = message.encode()
    if len(data) <= STATUS_MESSAGE_BYTES:
        return message
    return data[:STATUS_MESSAGE_BYTES].decode(errors="ignore") + "..."


def _bad_request(error: InvalidGraphError, room: int) -> Any:
    bad_request = error_details_pb2.BadRequest()
    for fault in error.faults:
        bad_request.field_violations.add(
            field=fault.field, reason=fault.reason, description=f"{fault.message}\n{fault.hint}"
        )
        if bad_request.ByteSize() > room:
            del bad_request.field_violations[-1]
            break
    return bad_request
