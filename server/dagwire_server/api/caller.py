"""Who is calling."""

from typing import NamedTuple


class Caller(NamedTuple):
    name: str
    """The name of its token. The server's own token has none."""
    namespace: str
