"""What passes between a worker and its host, in frames.

The host reads `HostSettings` on stdin, and answers with its types or a `StartupError`. These are
pickled. From then on it gets WorkResponses and gives WorkRequests, as if the worker were a server.
"""

from dataclasses import dataclass

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.base.limits import Limits
from dagwire_server.nodes.policy import Policy

SHUT_DOWN = "the worker stopped before the attempt ended"


@dataclass(frozen=True, slots=True, kw_only=True)
class HostSettings:
    plugins: tuple[str, ...]
    builtins: tuple[str, ...]
    """The built-in types that it serves in the server's place, under `policy`."""
    policy: Policy
    limits: Limits


def key_of(attempt: pb.AttemptId) -> bytes:
    return attempt.SerializeToString()
