"""Who is calling."""

from contextvars import ContextVar
from typing import NamedTuple

TRACEPARENT = ContextVar("traceparent", default="")
"""The W3C trace context that came with the call being served, as it was sent."""


class Caller(NamedTuple):
    name: str
    """The name of its token. The server's own token has none."""
    namespace: str
    starter: str = ""
    """Set if it has the role `start`. A later token of the same name has another."""
    only_starts: bool = False
    """No other role of its allows the RPC being served."""
