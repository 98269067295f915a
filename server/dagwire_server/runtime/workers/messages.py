"""What passes between the replica that owns a run and the one that has a worker's stream.

They are often the same. Owners repeat their claims and wants, which mends any message that is lost.
"""

from typing import NamedTuple

import msgspec

from dagwire.v1 import worker_pb2 as pb

CLAIM_MS = 1000
"""At least this often an owner repeats its claims and its wants."""
PATIENCE_MS = 3 * CLAIM_MS


class AttemptKey(NamedTuple):
    run_id: str
    node_id: str
    attempt: int
    sequence: int

    @staticmethod
    def of(attempt: pb.AttemptId) -> "AttemptKey":
        return AttemptKey(attempt.run_id, attempt.node_id, attempt.attempt, attempt.sequence)

    def write(self, attempt: pb.AttemptId) -> None:
        attempt.run_id, attempt.node_id, attempt.attempt, attempt.sequence = self


class Stream(NamedTuple):
    """One of a worker's connections."""

    worker_id: str
    connection: int


class Presence(msgspec.Struct):
    """What a replica tells the others of a worker whose stream it has."""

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


class Assign(msgspec.Struct):
    """It uses up one lent place."""

    stream: Stream
    key: AttemptKey
    assignment: pb.Assignment


class Claim(msgspec.Struct):
    """The sender waits for these attempts."""

    stream: Stream
    keys: list[AttemptKey]
    unwanted: list[AttemptKey] = []
    """Those of them that have ended, and are awaited only until their handlers have stopped."""


class Settle(msgspec.Struct):
    """The attempt's end is committed: acknowledge its result or, if it has none yet, cancel it."""

    worker_id: str
    key: AttemptKey
    refused: bool


class Want(msgspec.Struct):
    """It replaces the sender's last one."""

    demand: dict[str, tuple[int, int]]
    """By type: the highest priority, and how many nodes wait."""
    losses: int
    """When this grows, the sender may have lost track of places that it was lent."""


class Lend(msgspec.Struct):
    """Places in a worker's capacity, to be used or given back at once."""

    stream: Stream
    count: int


class GiveBack(msgspec.Struct):
    stream: Stream
    count: int


class Updated(msgspec.Struct):
    worker_id: str
    key: AttemptKey
    update: pb.Update


class Finished(msgspec.Struct):
    worker_id: str
    key: AttemptKey
    result: pb.Result | None
    """None if the worker never got the attempt."""
