"""Reads a failed call's status: which error it is, and whether to send the call again."""

import re
from typing import Any

import grpc
from google.rpc import error_details_pb2, status_pb2

from dagwire import errors

_ERRORS: dict[grpc.StatusCode, type[errors.DagwireError]] = {
    grpc.StatusCode.INVALID_ARGUMENT: errors.InvalidRequestError,
    grpc.StatusCode.OUT_OF_RANGE: errors.InvalidRequestError,
    grpc.StatusCode.NOT_FOUND: errors.NotFoundError,
    grpc.StatusCode.ALREADY_EXISTS: errors.ConflictError,
    grpc.StatusCode.FAILED_PRECONDITION: errors.ConflictError,
    grpc.StatusCode.PERMISSION_DENIED: errors.PermissionDeniedError,
}
# A caller's own cancel or timeout is not a status, so these come from a server or a proxy.
_OUTAGES = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.CANCELLED,
    grpc.StatusCode.DEADLINE_EXCEEDED,
)
# A proxy resets a response that it has begun. Before that it sends an HTTP status, and gRPC reads
# 502, 503 and 504 as UNAVAILABLE.
_CUT_OFF = re.compile(r"RST_STREAM|Stream removed|header with status: 408")
_TOO_LARGE = re.compile(r"header with status: 413")
PROXY_LIMIT = (
    "over the size limit of a proxy in front of the server (HTTP 413): "
    "raise it, which in nginx is client_max_body_size"
)
_HUNG_UP = re.compile("Socket closed|reset by peer")
_GRPC_PREAMBLE = re.compile(r"^failed to connect to all addresses; last error: \w+: \S+: ")


def read_status(failure: grpc.aio.AioRpcError, address: str) -> tuple[errors.DagwireError, float]:
    """Give the error, and the least number of seconds that the server asks us to wait."""
    code, message = failure.code(), failure.details() or failure.code().name
    trailers: dict[str, Any] = dict(list(failure.trailing_metadata() or ()))
    info = error_details_pb2.ErrorInfo()
    bad_request = error_details_pb2.BadRequest()
    retry = error_details_pb2.RetryInfo()
    for detail in status_pb2.Status.FromString(
        trailers.get("grpc-status-details-bin", b"")
    ).details:
        for known in (info, bad_request, retry):
            detail.Unpack(known)
    reason = info.reason or code.name

    error: errors.DagwireError
    if "fault_count" in info.metadata:
        faults = [_fault(violation) for violation in bad_request.field_violations]
        complete = len(faults) == int(info.metadata["fault_count"])
        error = errors.InvalidGraphError(
            faults or [errors.Fault(reason, "", message, "")], complete
        )
    elif is_too_large_for_proxy(failure):
        error = errors.InvalidRequestError(f"the request is {PROXY_LIMIT}", "LIMIT_EXCEEDED")
    elif code in _OUTAGES or (not info.reason and _CUT_OFF.search(message)):
        message = f"no Dagwire server is available at {address}: {_GRPC_PREAMBLE.sub('', message)}"
        if _GRPC_PREAMBLE.match(failure.details() or "") and _HUNG_UP.search(message):
            message += " (if it uses TLS, give its CA, and perhaps a client certificate)"
        error = errors.UnavailableError(message, "UNAVAILABLE")
    elif code is grpc.StatusCode.UNAUTHENTICATED:
        # The server's own advice is for those who write the metadata by hand.
        message = f"the token for {address} is missing, wrong or revoked: set DAGWIRE_TOKEN"
        error = errors.AuthenticationError(message, reason)
    elif code is grpc.StatusCode.RESOURCE_EXHAUSTED and retry.HasField("retry_delay"):
        error = errors.OverloadedError(message, reason)
    elif code is grpc.StatusCode.RESOURCE_EXHAUSTED:
        error = errors.InvalidRequestError(message, info.reason or "LIMIT_EXCEEDED")
    else:
        error = _ERRORS.get(code, errors.DagwireError)(message, reason)
    return error, retry.retry_delay.ToTimedelta().total_seconds()


def is_too_large_for_proxy(failure: grpc.aio.AioRpcError) -> bool:
    is_http_status = failure.code() is grpc.StatusCode.UNKNOWN
    return is_http_status and bool(_TOO_LARGE.search(failure.details() or ""))


def _fault(violation: Any) -> errors.Fault:
    message, _, hint = violation.description.partition("\n")
    return errors.Fault(violation.reason, violation.field, message, hint)
