"""Finds out whether a proxy cut a stream for its size, and keeps later streams within that.

nginx counts all that a stream sends as one request's body. Once the response has begun, it can only
reset the stream, as it does for any other fault. A call that has had no answer yet is told why.
"""

import logging

import grpc

from dagwire.execution.limits import KIB, MIB
from dagwire.status import PROXY_LIMIT, is_too_large_for_proxy
from dagwire.v1 import worker_pb2 as pb
from dagwire.v1.worker_pb2_grpc import WorkerServiceStub
from dagwire.worker.host import key_of
from dagwire.worker.outbox import Outbox

logger = logging.getLogger(__name__)

_SMALLEST_LIMIT_BYTES = 16 * KIB
_LARGEST_LIMIT_BYTES = 16 * MIB
"""A larger limit cuts streams so seldom that it is only looked for to explain a larger result."""
_SLACK_BYTES = 1 * KIB
"""For the heartbeats and totals that may go before a result."""
_PROBE_SECONDS = 5


async def adapt_to_proxy(
    channel: grpc.aio.Channel, credentials: grpc.aio.Metadata, outbox: Outbox, hello_bytes: int
) -> None:
    """After a reset: set the outbox's limit, and fail the results that no stream can carry."""

    async def is_refused(size: int) -> bool:
        # It has no Hello, so a server that gets it turns it down, and nothing changes.
        padding = pb.WorkRequest(results=[pb.Result(output_json=bytes(size))])
        call = WorkerServiceStub(channel).Work(
            iter([padding]), metadata=credentials, timeout=_PROBE_SECONDS
        )
        try:
            await call.read()
        except grpc.aio.AioRpcError as failure:
            return is_too_large_for_proxy(failure)
        return False

    results = sorted(outbox.results.values(), key=pb.Result.ByteSize)
    size = min(outbox.sent_bytes, _LARGEST_LIMIT_BYTES + (results[-1].ByteSize() if results else 0))
    if size < _SMALLEST_LIMIT_BYTES or not await is_refused(size):
        return
    size //= 2
    while size > _SMALLEST_LIMIT_BYTES and await is_refused(size):
        size //= 2
    outbox.stream_limit = size
    logger.warning("a proxy limits the size of streams", extra={"bytes_per_stream": size})

    is_over = False
    for result in results:
        needed = hello_bytes + result.ByteSize() + _SLACK_BYTES
        if is_over := is_over or (needed > size and await is_refused(needed)):
            outbox.results[key_of(result.id)] = _as_failure(result)


def _as_failure(result: pb.Result) -> pb.Result:
    failure = pb.Failure(
        reason="LIMIT_EXCEEDED",
        message=f"the result is {result.ByteSize():,} bytes, {PROXY_LIMIT}",
        permanent=True,
        cause=pb.FAILURE_CAUSE_HANDLER,
    )
    usage = result.usage if result.HasField("usage") else None
    return pb.Result(id=result.id, failure=failure, usage=usage)
