"""What passes between a worker and its host, in frames that begin with their length.

The host reads `HostSettings` on stdin, and answers with its types or a `StartupError`. These are
pickled. From then on it gets WorkResponses and gives WorkRequests, as if the worker were a server.
"""

import asyncio
import struct
from collections.abc import Callable
from dataclasses import dataclass

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.config import Policy
from dagwire_server.limits import Limits

SHUT_DOWN = "the worker stopped before the attempt ended"

_LENGTH = struct.Struct("=Q")


@dataclass(frozen=True, slots=True, kw_only=True)
class HostSettings:
    plugins: tuple[str, ...]
    builtins: tuple[str, ...]
    """The built-in types that it serves in the server's place, under `policy`."""
    policy: Policy
    limits: Limits


def key_of(attempt: pb.AttemptId) -> bytes:
    return attempt.SerializeToString()


def frame(content: bytes) -> bytes:
    return _LENGTH.pack(len(content)) + content


class FrameReader(asyncio.Protocol):
    def __init__(self, on_frame: Callable[[bytes], object]) -> None:
        self.closed = asyncio.Event()
        self._on_frame = on_frame
        self._buffer = bytearray()

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(buffer)[0]
            if len(buffer) < end:
                return
            content = bytes(buffer[_LENGTH.size : end])
            del buffer[:end]
            self._on_frame(content)

    def connection_lost(self, error: Exception | None) -> None:
        self.closed.set()
