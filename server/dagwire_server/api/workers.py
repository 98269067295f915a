"""The calls of workers, and about them."""

from dagwire_server.api.caller import Caller
from dagwire_server.runtime.engine import Engine


class WorkerCalls:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._engine = engine
