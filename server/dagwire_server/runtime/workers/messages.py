"""What passes between a run's owner and a worker's stream.

In one server these are method calls. Between replicas they may be lost, so owners repeat claims.
"""

from typing import NamedTuple, Protocol

import msgspec

from dagwire.v1 import worker_pb2 as pb

CLAIM_MS = 1000
"""At least this often an owner repeats its claims and its requests for credits."""
PATIENCE_MS = 3 * CLAIM_MS


class AttemptKey(NamedTuple):
    run_id: str
    node_id: str
    attempt: int
    sequence: int

    @staticmethod
    def of(attempt: pb.AttemptId) -> AttemptKey:
        return AttemptKey(attempt.run_id, attempt.node_id, attempt.attempt, attempt.sequence)

    def write(self, attempt: pb.AttemptId) -> None:
        attempt.run_id, attempt.node_id, attempt.attempt, attempt.sequence = self


class Stream(NamedTuple):
    """One of a worker's connections."""

    worker_id: str
    connection: int


class Presence(msgspec.Struct):
    """A connected worker, as its server describes it to clients and to other replicas."""

    stream: Stream
    name: str
    types: list[str]
    capacity: int
    running: int
    draining: bool
    silent_ms: float
    isolates: bool = False
    code_versions: dict[str, str] = {}
    """By type."""


class AttemptOwner(Protocol):
    """The server that has an attempt's run."""

    def on_update(self, worker_id: str, key: AttemptKey, update: pb.Update) -> None: ...

    def on_result(self, worker_id: str, key: AttemptKey, result: pb.Result | None) -> None:
        """`result` is None if the worker never got the attempt."""


class WorkerLink(Protocol):
    """One stream of a worker, at whichever server has it."""

    @property
    def stream(self) -> Stream: ...

    def assign(self, owner: AttemptOwner, key: AttemptKey, assignment: pb.Assignment) -> None:
        """Start an attempt in a slot that the owner has reserved."""

    def release(self, owner: AttemptOwner, count: int) -> None:
        """Return reserved slots that were not used."""

    def claim(
        self, owner: AttemptOwner, keys: list[AttemptKey], unwanted: list[AttemptKey]
    ) -> None:
        """The owner awaits these attempts. The `unwanted` have ended, and are to be cancelled."""

    def settle(self, key: AttemptKey, *, refused: bool) -> None:
        """The attempt's end is committed. Acknowledge its result, or cancel it if it has none."""
