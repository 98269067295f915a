"""What an expression can read, and what one does read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from dagwire_server.values import Json

NODE_FIELDS = ("output", "status", "error", "metadata", "failures")


class Scope(Protocol):
    """The values behind the roots. They are shared: nobody may change them, or a result."""

    def root(self, name: str) -> Json:
        """The value of any root but `nodes`."""

    def node_field(self, node_id: str, field: str) -> Json:
        """One of the `NODE_FIELDS` of a node."""


@dataclass(frozen=True, slots=True)
class Reads:
    nodes: frozenset[str] = frozenset()
    """Every node that is named."""
    needs: frozenset[str] = frozenset()
    """The nodes whose output is read with no `??` or `exists()` to expect its absence."""
    secrets: frozenset[str] = frozenset()

    def __or__(self, other: "Reads") -> "Reads":
        return Reads(
            self.nodes | other.nodes,
            self.needs | other.needs,
            self.secrets | other.secrets,
        )

    @staticmethod
    def union(parts: "Sequence[Reads]") -> "Reads":
        """In linear time, which a chain of `|` is not."""
        if len(parts) == 1:
            return parts[0]
        return Reads(
            frozenset(name for part in parts for name in part.nodes),
            frozenset(name for part in parts for name in part.needs),
            frozenset(name for part in parts for name in part.secrets),
        )
