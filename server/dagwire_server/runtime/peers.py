"""What the runtime needs to know of the other servers that share its store, if there are any."""

from typing import Protocol

FREE_RUNS_HINT = "runs"
RELEASED_KEY_HINT = "key"
NODE_TYPES_HINT = "types"


class Peers(Protocol):
    @property
    def is_in_touch(self) -> bool:
        """Whether this server's view of the others is current."""

    @property
    def is_sure_of_lease(self) -> bool:
        """Whether no other server can have taken this one's runs."""

    async def confirm_lease(self) -> bool:
        """Wait until that is sure. Gives False if the lease is lost."""

    def hint(self, topic: str, detail: str = "") -> None:
        """Tell the others of a change sooner than their polls would. A hint may be lost."""


class NoPeers:
    is_in_touch = True
    is_sure_of_lease = True

    async def confirm_lease(self) -> bool:
        return True

    def hint(self, topic: str, detail: str = "") -> None:
        pass
