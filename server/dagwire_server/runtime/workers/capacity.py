"""The workers' capacity that this replica may use: that of its own, and what others have lent."""

from collections import defaultdict
from collections.abc import Callable, Mapping

from dagwire_server.runtime.cluster.credits import Demand
from dagwire_server.runtime.cluster.transport import HERE, PeerTransport
from dagwire_server.runtime.scheduling.pools import Slot
from dagwire_server.runtime.scheduling.queues import Queues
from dagwire_server.runtime.workers.connections import WorkerConnections
from dagwire_server.runtime.workers.messages import GiveBack, Lend, Presence, Stream, Want


class WorkerCapacity:
    def __init__(
        self, transport: PeerTransport, connections: WorkerConnections, queues: Queues
    ) -> None:
        self._transport = transport
        self._connections = connections
        self._queues = queues
        self._elsewhere: Mapping[str, tuple[int, Presence]] = {}
        self._lenders: dict[str, set[int]] = {}
        """By type: the other replicas that have a worker for it."""
        self._borrowed: dict[str, tuple[int, Stream, int]] = {}
        self._asked: dict[int, Demand] = {}
        transport.on(Lend, self._borrow)

    def see_peers(self, elsewhere: Mapping[str, tuple[int, Presence]]) -> None:
        self._elsewhere, self._lenders = elsewhere, {}
        for address, presence in elsewhere.values():
            for name in presence.types:
                self._lenders.setdefault(name, set()).add(address)

    def is_served(self, name: str) -> bool:
        return name in self._connections.by_type or name in self._lenders

    def free(self, name: str) -> dict[str, int]:
        """By worker."""
        sessions = self._connections.by_type.get(name, {})
        free = {worker_id: room for worker_id, each in sessions.items() if (room := each.room)}
        for worker_id, (_, _, count) in self._borrowed.items():
            if name in self._types_of(worker_id):
                free[worker_id] = count
        return free

    def take(self, worker_id: str) -> tuple[int, Stream]:
        """One place. Gives the address of the replica that lends it, and the stream there."""
        if worker_id not in self._borrowed:
            session = self._connections.sessions[worker_id]
            session.lent[HERE] += 1
            return HERE, session.stream
        address, stream, count = self._borrowed.pop(worker_id)
        if count > 1:
            self._borrowed[worker_id] = address, stream, count - 1
        return address, stream

    def balance(self, demand: Demand) -> None:
        """After a turn: give back what was not used, and ask for what is still needed."""
        self._connections.lender.own_demand = demand
        if not (self._lenders or self._asked or self._borrowed):
            return
        wants: defaultdict[int, Demand] = defaultdict(dict)
        for name, need in demand.items():
            for address in self._lenders.get(name, ()):
                wants[address][name] = need
        for address in {*wants, *self._asked}:
            if wants[address] != self._asked.get(address):
                self._transport.send(address, Want(wants[address], self._transport.losses))
        self._asked = {address: want for address, want in wants.items() if want}
        while self._borrowed:
            _, (address, stream, count) = self._borrowed.popitem()
            self._transport.send(address, GiveBack(stream, count))

    def repeat_wants(self) -> None:
        for address, want in self._asked.items():
            self._transport.send(address, Want(want, self._transport.losses))

    def _types_of(self, worker_id: str) -> list[str]:
        return self._elsewhere[worker_id][1].types if worker_id in self._elsewhere else []

    def _borrow(self, address: int, loan: Lend) -> None:
        if not self._queues.by_pool:
            self._transport.send(address, GiveBack(loan.stream, loan.count))
            return
        lender, stream, count = self._borrowed.get(loan.stream.worker_id, (address, loan.stream, 0))
        count = loan.count + (count if (lender, stream) == (address, loan.stream) else 0)
        self._borrowed[loan.stream.worker_id] = address, loan.stream, count
        self._asked[address] = {}  # The lender has counted the loan against it.
        self._queues.note_room()


class WorkerPool:
    """The workers of one type, as they are at one moment of a turn."""

    def __init__(
        self, room: WorkerCapacity, name: str, make_seat: Callable[[str, tuple[int, Stream]], Slot]
    ) -> None:
        self._room = room
        self._name = name
        self._make_seat = make_seat

    @property
    def room(self) -> int:
        return sum(self._room.free(self._name).values())

    @property
    def is_absent(self) -> bool:
        return not self._room.is_served(self._name)

    def offer(self, wanted: int) -> tuple[str, int]:
        """The emptiest, and only its part, so that a fan-out spreads over all of them."""
        free = self._room.free(self._name)
        worker_id = max(free, key=free.__getitem__)
        return worker_id, min(free[worker_id], -(-wanted // len(free)))

    def seat(self, worker_id: str) -> Slot:
        return self._make_seat(worker_id, self._room.take(worker_id))
