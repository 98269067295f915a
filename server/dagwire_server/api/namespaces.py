"""What the API needs of a server's namespaces."""

from typing import Protocol

from dagwire_server.base.memory import MemoryBudget
from dagwire_server.runtime.engine import Engine


class EngineProvider(Protocol):
    memory: MemoryBudget

    @property
    def ready(self) -> bool:
        """Whether every engine can take requests."""

    async def engine(self, name: str) -> Engine:
        """Opens the namespace if need be. Raises StartupError, StoreError and UnavailableError."""
