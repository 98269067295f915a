"""What the runtime asks of a database that several replicas share.

A replica's number is its lease's epoch: it is never used again. A run has at most one owner, and an
append lands only if its replica still has its lease and owns the run, or is making it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from dagwire_server.store.errors import StoreError

NEW_MESSAGES = "messages"
"""The hint that a replica gets when messages were sent to it."""
POLL = "poll"
"""The hint to look at everything, since other hints may have been lost. Every namespace gets it
when a server has gone or the database has failed, and about once a second one gets it in its turn.
"""
STUCK_LEASES = 5
"""A server that has exchanged notices in no namespace for this many leases is given up."""
LONGEST_BEAT_SECONDS = 1
_BEATS_PER_LEASE = 6


def beat_seconds(lease_seconds: float) -> float:
    """The time between two heartbeats, and between a busy namespace's exchanges of notices."""
    return min(lease_seconds / _BEATS_PER_LEASE, LONGEST_BEAT_SECONDS)


class LeaseLostError(StoreError):
    """The others have given this replica up. It owns nothing, and can only join anew."""


class PeerMessage(NamedTuple):
    replica: int
    """Whom it is for or, once received, whom it is from."""
    body: bytes


class Cluster(Protocol):
    """One namespace's. Every method raises StoreError if the database fails.

    A replica that is frozen at any moment holds up no other for more than two seconds.
    """

    @property
    def is_sure_of_lease(self) -> bool:
        """Whether, by this machine's clock, the lease cannot have ended."""

    async def join(self, lease_ms: int, on_hint: Callable[[str], None]) -> int:
        """Take a new lease, under which the store writes from now on. Gives its number.

        The server's heartbeat keeps all its leases, whatever the event loop does meanwhile. None
        ends until the database has answered for a whole lease, so its restart costs nobody theirs.
        `on_hint` is called with the other replicas' topics.
        """

    async def exchange_notices(self, notice: bytes) -> dict[int, bytes]:
        """Confirm the lease and publish a notice. Gives the other replicas' notices, by number.

        It also ends the leases of servers that have gone. Raises LeaseLostError.
        """

    async def next_wake_time(self) -> int | None:
        """The earliest at which a dormant run is due."""

    async def leave(self) -> None:
        """End the lease now."""

    async def claim(self, run_id: str) -> int | None:
        """Gives the run's owner after trying to become it, or None if there is no such run.

        A run can be won if its owner has no lease, has handed it over, or has left it with a
        `wake_time` other than 0. Winning sets that to 0, and every earlier append can then be read.
        A run in a later format than this replica's raises UnavailableError instead of being won.
        """

    async def changes(self, after_position: int) -> tuple[int, set[str]]:
        """The position to ask from next time, and the runs that have entries after this one."""

    async def send(self, messages: Sequence[PeerMessage]) -> None:
        """Each arrives at most once, in order, and only if this replica still has its lease.

        Messages may hold secrets, so what is stored can be read by the addressee alone.
        """

    async def receive(self) -> list[PeerMessage]:
        """Take this replica's messages, oldest first."""

    def hint(self, topic: str) -> None:
        """Tell the other replicas soon. It never waits or fails, and repeats are merged."""
