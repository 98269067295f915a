"""What the runtime asks of a database that several replicas share.

A replica's number is its lease's epoch: it is never used again. A run has at most one owner, and an
append lands only if its replica still has its lease and owns the run, or is making it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from dagwire_server.store.errors import StoreError

NEW_MESSAGES = "messages"
"""The hint that a replica gets when messages were sent to it."""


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

    on_hint: Callable[[str], None]
    """Called with another replica's topic. Hints may be lost."""

    async def join(self, lease_ms: int) -> int:
        """Take a new lease, under which the store writes from now on. Gives its number."""

    async def renew(self, notice: bytes) -> dict[int, bytes]:
        """Extend the lease and publish a notice. Gives the other replicas' notices, by number.

        It also ends the leases that have run out, though none until the database has answered this
        replica for a whole lease, so that its restart or stall costs nobody theirs. Raises
        LeaseLostError.
        """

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
