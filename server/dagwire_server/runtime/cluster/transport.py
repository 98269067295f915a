"""Messages between replicas, through the store. Any may be lost, so none is ever the last word."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import msgspec

from dagwire_server.runtime.clock import nap
from dagwire_server.runtime.cluster.replica import Replica
from dagwire_server.store.cluster import MAIL, Cluster, PeerMessage
from dagwire_server.store.log import StoreError

logger = logging.getLogger(__name__)

HERE = 0
"""The address of this replica, whatever its lease. A message to it is handled at once."""
_POLL_SECONDS = 0.25

_Message = TypeVar("_Message", bound=msgspec.Struct)
_encode = msgspec.msgpack.Encoder(enc_hook=lambda proto: proto.SerializeToString()).encode
_split = msgspec.msgpack.Decoder(list[tuple[str, msgspec.Raw]]).decode


class PeerTransport:
    def __init__(self, replica: Replica) -> None:
        self.losses = 0
        """How often it knows that messages may have gone missing."""
        self._handlers: dict[str, tuple[Callable[[int, Any], None], type]] = {}
        self._outbox: defaultdict[int, list[tuple[str, msgspec.Struct]]] = defaultdict(list)
        self._to_send = asyncio.Event()
        self._to_receive = asyncio.Event()
        self._replica = replica
        replica.listen(MAIL, lambda _: self._to_receive.set())

    def on(self, kind: type[_Message], handler: Callable[[int, _Message], None]) -> None:
        """The handler is given the sender's address. A message's fields may be protobuf's."""
        self._handlers[kind.__name__] = handler, kind

    def send(self, address: int, message: msgspec.Struct) -> None:
        name = type(message).__name__
        if address == HERE:
            self._handlers[name][0](HERE, message)
        else:
            self._outbox[address].append((name, message))
            self._to_send.set()

    async def flush(self, cluster: Cluster) -> None:
        letters = [PeerMessage(address, _encode(some)) for address, some in self._outbox.items()]
        self._outbox.clear()
        try:
            if letters:
                await cluster.send(letters)
        except StoreError as error:
            self.losses += 1
            logger.warning("messages to other replicas were lost", extra={"error": str(error)})

    async def send_forever(self, cluster: Cluster) -> NoReturn:
        while True:
            await self._to_send.wait()
            self._to_send.clear()
            await self.flush(cluster)

    async def receive_forever(self, cluster: Cluster) -> NoReturn:
        while True:
            await nap(self._to_receive, _POLL_SECONDS if self._replica.peers else 4 * _POLL_SECONDS)
            try:
                letters = await cluster.receive()
            except StoreError:
                self.losses += 1
                continue
            for sender, body in letters:
                for name, raw in _split(body):
                    self._deliver(sender, name, raw)

    def _deliver(self, sender: int, name: str, raw: msgspec.Raw) -> None:
        try:
            handler, kind = self._handlers[name]
            message: Any = msgspec.msgpack.decode(raw, type=kind, dec_hook=_read_proto)
        except (KeyError, msgspec.DecodeError):
            logger.warning("another version sent an unknown message", extra={"kind": name})
        else:
            handler(sender, message)


def _read_proto(kind: Any, data: bytes) -> Any:
    return kind.FromString(data)
