"""Messages between replicas, through the store. Any may be lost, so senders repeat or time out."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn

import msgspec

from dagwire_server.runtime.clock import nap
from dagwire_server.runtime.cluster.replica import Replica
from dagwire_server.store.cluster import Cluster, PeerMessage
from dagwire_server.store.errors import StoreError

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.25

type Handlers = dict[type[msgspec.Struct], Callable[[int, Any], None]]
"""By kind of message. A handler is also given the sender's number."""

_encode = msgspec.msgpack.Encoder(enc_hook=lambda proto: proto.SerializeToString()).encode
_split = msgspec.msgpack.Decoder(list[tuple[str, msgspec.Raw]]).decode


class PeerTransport:
    def __init__(self, cluster: Cluster, replica: Replica) -> None:
        self.losses = 0
        """How often it knows that messages may have gone missing."""
        self._outbox: defaultdict[int, list[tuple[str, msgspec.Struct]]] = defaultdict(list)
        self._to_send = asyncio.Event()
        self._to_receive = asyncio.Event()
        self._replica = replica
        self._cluster = cluster

    def send(self, address: int, message: msgspec.Struct) -> None:
        """A message's fields may be protobuf messages."""
        self._outbox[address].append((type(message).__name__, message))
        self._to_send.set()
        self._replica.note_activity()

    def wake_receiver(self) -> None:
        self._to_receive.set()

    async def flush(self) -> None:
        batches = [PeerMessage(address, _encode(some)) for address, some in self._outbox.items()]
        self._outbox.clear()
        try:
            if batches:
                await self._cluster.send(batches)
        except StoreError as error:
            self.losses += 1
            logger.warning("messages to other replicas were lost", extra={"error": str(error)})

    async def send_forever(self) -> NoReturn:
        while True:
            await self._to_send.wait()
            self._to_send.clear()
            await self.flush()

    async def receive_forever(self, handlers: Handlers) -> NoReturn:
        kinds = {kind.__name__: kind for kind in handlers}
        while True:
            if self._replica.is_active and self._replica.peers:
                await nap(self._to_receive, _POLL_SECONDS)
            else:
                await self._to_receive.wait()
                self._to_receive.clear()
            try:
                batches = await self._cluster.receive()
            except StoreError:
                self.losses += 1
                self._replica.note_activity()
                continue
            if batches:
                self._replica.note_activity()
            for sender, body in batches:
                for name, raw in _split(body):
                    if (message := _decode(kinds, name, raw)) is not None:
                        handlers[type(message)](sender, message)


def _decode(
    kinds: dict[str, type[msgspec.Struct]], name: str, raw: msgspec.Raw
) -> msgspec.Struct | None:
    try:
        return msgspec.msgpack.decode(raw, type=kinds[name], dec_hook=_read_proto)
    except KeyError, msgspec.DecodeError:
        logger.warning("another version sent an unknown message", extra={"kind": name})
        return None


def _read_proto(kind: Any, data: bytes) -> Any:
    return kind.FromString(data)
