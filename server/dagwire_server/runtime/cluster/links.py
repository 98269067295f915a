"""A worker's stream and an attempt's owner when they are at different replicas."""

from dataclasses import dataclass

import msgspec

from dagwire.v1 import worker_pb2 as pb
from dagwire_server.runtime.cluster.transport import PeerTransport
from dagwire_server.runtime.workers.messages import AttemptKey, AttemptOwner, Stream


class Assign(msgspec.Struct):
    stream: Stream
    key: AttemptKey
    assignment: pb.Assignment


class ReturnCredits(msgspec.Struct):
    stream: Stream
    count: int


class Claim(msgspec.Struct):
    stream: Stream
    keys: list[AttemptKey]
    unwanted: list[AttemptKey] = []


class Settle(msgspec.Struct):
    worker_id: str
    key: AttemptKey
    refused: bool


class Updated(msgspec.Struct):
    worker_id: str
    key: AttemptKey
    update: pb.Update


class Finished(msgspec.Struct):
    worker_id: str
    key: AttemptKey
    result: pb.Result | None


@dataclass(frozen=True, slots=True)
class RemoteLink:
    """A `WorkerLink` that sends each call as a message. The receiver sees who the owner is."""

    transport: PeerTransport
    replica: int
    stream: Stream

    def assign(self, owner: AttemptOwner, key: AttemptKey, assignment: pb.Assignment) -> None:
        self.transport.send(self.replica, Assign(self.stream, key, assignment))

    def release(self, owner: AttemptOwner, count: int) -> None:
        self.transport.send(self.replica, ReturnCredits(self.stream, count))

    def claim(
        self, owner: AttemptOwner, keys: list[AttemptKey], unwanted: list[AttemptKey]
    ) -> None:
        self.transport.send(self.replica, Claim(self.stream, keys, unwanted))

    def settle(self, key: AttemptKey, *, refused: bool) -> None:
        self.transport.send(self.replica, Settle(self.stream.worker_id, key, refused))


@dataclass(frozen=True, slots=True)
class RemoteOwner:
    """An `AttemptOwner` that sends each call as a message."""

    transport: PeerTransport
    replica: int

    def on_update(self, worker_id: str, key: AttemptKey, update: pb.Update) -> None:
        self.transport.send(self.replica, Updated(worker_id, key, update))

    def on_result(self, worker_id: str, key: AttemptKey, result: pb.Result | None) -> None:
        self.transport.send(self.replica, Finished(worker_id, key, result))
