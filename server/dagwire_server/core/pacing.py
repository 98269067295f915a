"""What a run holds back while the server is short of memory."""

from collections import OrderedDict
from collections.abc import Iterator
from enum import IntEnum
from typing import Protocol

from dagwire_server.base.limits import FAN_OUT_WINDOW, SMALL_RESERVATION_BYTES
from dagwire_server.core.journal import Journal
from dagwire_server.core.records import NodeState
from dagwire_server.core.state import RunState
from dagwire_server.core.transitions import PENDING, RUNNING, SETTLED, WaitKind

WAITS_FOR_MEMORY = "it waits for memory: the server is near its limit of memory_bytes"


class Room(IntEnum):
    """How far a run may grow."""

    AMPLE = 0
    TIGHT = 1
    """It makes children only a little ahead of their turn."""
    NONE = 2


class Allowance(Protocol):
    """The run's view of the server's memory."""

    def room(self) -> Room: ...

    def fits(self, size: int) -> bool:
        """Whether it may start an attempt that takes so much."""


class Unlimited:
    def room(self) -> Room:
        return Room.AMPLE

    def fits(self, size: int) -> bool:
        return True


class Pacing:
    def __init__(self, state: RunState, journal: Journal) -> None:
        self.allowance: Allowance = Unlimited()
        self.attempt_bytes = 0
        """What the large attempts that are under way take."""
        self.large_starts = 0
        self.large_types: set[str] = set()
        """Those whose nodes have given a large output."""
        self.parents: dict[str, None] = {}
        """Those that have more children to make."""
        self.held: OrderedDict[str, int] = OrderedDict()
        """By node, oldest first: what its attempt would take."""
        self._room = Room.AMPLE
        """As of when its parents were last looked at. Other runs change it at any time."""
        self._state = state
        self._journal = journal
        self._attempts: dict[str, int] = {}
        self._largest_outputs: dict[str, int] = {}

    @property
    def is_stalled(self) -> bool:
        """Whether it waits for memory to be given back."""
        return bool(self.held) or self.lacks_room

    @property
    def lacks_room(self) -> bool:
        return bool(self.parents) and self._room == Room.NONE

    @property
    def may_go_on(self) -> bool:
        """For a stalled run: whether enough has been."""
        if self.held and self.allowance.fits(next(iter(self.held.values()))):
            return True
        return self.lacks_room and self.allowance.room() != Room.NONE

    def may_grow(self, parent: NodeState, unreleased: int) -> bool:
        """If it may not, `due_parents` gives the parent back later."""
        if not parent.children or (room := self.allowance.room()) == Room.AMPLE:
            return True
        if room == Room.TIGHT and not (unreleased and self._is_ahead(parent)):
            return True
        if room == Room.NONE and not parent.wait_reason:
            self._journal.queued(parent, WAITS_FOR_MEMORY)
        self.parents[parent.id], self._room = None, room
        return False

    def may_start(self, node: NodeState, given_bytes: int) -> bool:
        """An attempt is expected to give as much as the largest of its type in this run."""
        size = given_bytes + 2 * self._largest_outputs.get(node.type, 0)
        if size <= SMALL_RESERVATION_BYTES:
            return True
        if not self.allowance.fits(size):
            self._hold(node, size)
            return False
        self._attempts[node.id] = size
        self.attempt_bytes += size
        self.large_starts += 1
        return True

    def may_try(self, node: NodeState) -> bool:
        """Saves filling in the params of a node whose sibling has just been held back."""
        latest, size = next(reversed(self.held.items()))
        sibling = self._state.nodes[latest]
        is_alike = node.parent and (node.parent, node.type) == (sibling.parent, sibling.type)
        if not is_alike or self.allowance.fits(size):
            return True
        self._hold(node, size)
        return False

    def _hold(self, node: NodeState, size: int) -> None:
        self.held[node.id] = size
        if node.wait_reason != WAITS_FOR_MEMORY:
            self._journal.queued(node, WAITS_FOR_MEMORY)

    def note_output(self, node: NodeState, size: int) -> None:
        self._largest_outputs[node.type] = max(size, self._largest_outputs.get(node.type, 0))
        if size > SMALL_RESERVATION_BYTES:
            self.large_types.add(node.type)

    def update(self, node: NodeState) -> None:
        """After any change to a node."""
        if not (self._attempts or self.held):
            return
        if node.status != RUNNING:
            self.attempt_bytes -= self._attempts.pop(node.id, 0)
        if node.status in SETTLED:
            self.held.pop(node.id, None)

    def due_parents(self) -> Iterator[str]:
        self._room = room = self.allowance.room()
        if room != Room.NONE:
            for parent in [self._state.nodes[node_id] for node_id in self.parents]:
                is_waiting = parent.waits_for(WaitKind.CHILDREN)
                if not (is_waiting and room == Room.TIGHT and self._is_ahead(parent)):
                    del self.parents[parent.id]
                    yield parent.id

    def due_attempts(self) -> Iterator[str]:
        size = 0
        while self.held and self.allowance.fits(size + (more := next(iter(self.held.values())))):
            size += more
            yield self.held.popitem(last=False)[0]

    def _is_ahead(self, parent: NodeState) -> bool:
        children, nodes = parent.children or (), self._state.nodes
        return (
            len(children) >= FAN_OUT_WINDOW and nodes[children[-FAN_OUT_WINDOW]].status == PENDING
        )
