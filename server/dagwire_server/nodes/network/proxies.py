"""When the environment's proxy carries a request to a model provider or an MCP server."""

from typing import Any
from urllib.parse import urlsplit

import httpx2

from dagwire_server.nodes.network.addresses import parse_host


def may_use_proxy(url: str) -> bool:
    """A proxy can read plain HTTP, and its loopback is not this machine's."""
    parts = urlsplit(url)
    return parts.scheme == "https" and not _is_this_machine(parts.hostname or "")


def proxy_options(url: str) -> dict[str, Any]:
    """For an httpx client."""
    if may_use_proxy(url):
        return {}
    # `trust_env` also governs SSL_CERT_FILE, which a context of our own still reads.
    return {"trust_env": False, "verify": httpx2.create_ssl_context()}


def _is_this_machine(name: str) -> bool:
    try:
        host = parse_host(name)
    except ValueError:
        return False
    if isinstance(host, str):
        return f".{host.removesuffix('.')}".endswith(".localhost")
    return host.is_loopback or host.is_unspecified
