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
# A caller's own cancel is a CancelledError, so CANCELLED comes from a server that is stopping.
_OUTAGES = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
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
    elif code in _OUTAGES:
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


def _fault(violation: Any) -> errors.Fault:
    message, _, hint = violation.description.partition("\n")
    return errors.Fault(violation.reason, violation.field, message, hint)
