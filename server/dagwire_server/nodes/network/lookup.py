"""The system's resolver, and the words for what goes wrong on a network."""

import asyncio
import os
import socket
import ssl

from dagwire.authoring import NodeError
from dagwire_server.base.values import quote


async def addresses_of(host: str) -> list[str]:
    """In the system's order of preference. The hosts file counts."""
    try:
        found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except OSError as error:
        raise NodeError(f"cannot resolve {quote(host)}: {cause_of(error)}") from error
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def cause_of(error: OSError) -> str:
    if isinstance(error, (socket.gaierror, ssl.SSLError)):  # Their numbers are not errnos.
        return error.strerror or str(error)
    if error.errno:
        return os.strerror(error.errno)
    return "timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
