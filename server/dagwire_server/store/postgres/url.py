"""Reads the URLs that libpq takes and hosted services hand out, of which asyncpg knows only part.

A parameter that promises security is kept, replaced by something as strong, or refused. No message
repeats a value, since a badly escaped password may have run into it.
"""

import logging
import os
import ssl
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode

from dagwire_server.base.errors import StartupError

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 5

_VARIABLES = {
    "channel_binding": "PGCHANNELBINDING",
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "gssencmode": "PGGSSENCMODE",
    "hostaddr": "PGHOSTADDR",
    "options": "PGOPTIONS",
    "require_auth": "PGREQUIREAUTH",
    "requirepeer": "PGREQUIREPEER",
    "sslcert": "PGSSLCERT",
    "sslcertmode": "PGSSLCERTMODE",
    "sslcrl": "PGSSLCRL",
    "sslcrldir": "PGSSLCRLDIR",
    "sslkey": "PGSSLKEY",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
}
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_UNSUPPORTED = {
    "gssencmode": (("disable", "prefer"), "use sslmode=verify-full"),
    "hostaddr": ((), "give the address as the host"),
    "require_auth": ((), "use sslmode=verify-full, so that no other server is answered"),
    "requirepeer": ((), "protect the socket's folder"),
    "sslcertmode": (("allow",), "give sslcert, or leave it out"),
    "sslcrldir": ((), "give one file as sslcrl"),
    "sslsni": (("1",), "leave it out"),
}
"""Each has the values that ask for what happens anyway, and what to do instead of any other."""
_IGNORED = (
    *("application_name", "fallback_application_name", "client_encoding", "sslcompression"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "load_balance_hosts", "gssdelegation"),
    *("schema", "connection_limit", "pool_timeout", "supa"),
)
"""These only tune libpq, or another client for which a service writes its URLs."""


class Address(NamedTuple):
    dsn: str
    """For asyncpg, which sends any parameter that it does not know as a setting of the session."""
    connect_seconds: float
    is_pooled: bool | None
    """None if the URL does not say."""


def read_url(url: str) -> Address:
    """Raises StartupError, and ValueError if it is no URL."""
    base, _, query = url.partition("?")
    given = {name: value for name, each in _VARIABLES.items() if (value := os.environ.get(each))}
    written = dict(parse_qsl(query, strict_parsing=True))
    for alias, values in (("ssl", ("true", "false")), ("requiressl", ("1", "0"))):
        if _take(written, alias, values) == values[0]:
            written.setdefault("sslmode", "require")
    given |= written
    for name in _IGNORED:
        given.pop(name, None)
    for name, (harmless, advice) in _UNSUPPORTED.items():
        if given.pop(name, None) not in (None, *harmless):
            raise StartupError(f"the store's {name} is not supported: {advice}")
    _settle_tls(given)
    pooled = _take(given, "pgbouncer", ("true", "false"))
    seconds = given.pop("connect_timeout", "0")
    if not seconds.removeprefix("-").isdecimal():
        raise StartupError("the store's connect_timeout must be a whole number of seconds")
    return Address(
        f"{base}?{urlencode(given)}" if given else base,
        int(seconds) if int(seconds) > 0 else CONNECT_SECONDS,
        pooled == "true" if pooled else None,
    )


def _take(given: dict[str, str], name: str, values: tuple[str, ...]) -> str:
    if (value := given.pop(name, "")) not in ("", *values):
        raise StartupError(f"the store's {name} must be one of: {', '.join(values)}")
    return value


def _settle_tls(given: dict[str, str]) -> None:
    mode, roots = _take(given, "sslmode", _SSL_MODES), given.get("sslrootcert", "")
    has_default_roots = Path(os.path.expanduser("~/.postgresql/root.crt")).is_file()
    if _take(given, "channel_binding", ("disable", "prefer", "require")) == "require":
        # asyncpg has no channel binding. Checking the certificate shuts out the same impostor.
        if mode == "disable":
            raise StartupError("the store's channel_binding=require needs TLS: drop sslmode")
        logger.info("channel_binding=require is met by checking the certificate, as verify-full")
        mode, roots = "verify-full", roots or ("" if has_default_roots else "system")
    if roots == "system":
        if mode not in ("", "verify-full"):
            raise StartupError("the store's sslrootcert=system needs sslmode=verify-full")
        mode, given["sslrootcert"] = "verify-full", _system_roots()
    elif mode.startswith("verify") and not (roots or has_default_roots):
        raise StartupError(
            f"the store's sslmode={mode} needs root certificates, and there is no "
            "~/.postgresql/root.crt: add sslrootcert=FILE, or sslrootcert=system with verify-full"
        )
    if mode:
        given["sslmode"] = mode
    for name in ("sslrootcert", "sslcert", "sslkey", "sslcrl") if mode != "disable" else ():
        if name in given and not os.access(given[name], os.R_OK):
            raise StartupError(f"the file that the store's {name} names cannot be read")


def _system_roots() -> str:
    if path := ssl.get_default_verify_paths().cafile:
        return path
    raise StartupError("this system has no file of root certificates: set SSL_CERT_FILE to one")
