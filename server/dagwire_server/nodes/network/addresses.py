"""Which addresses a plan may reach. Pure: nothing here looks a name up or opens a socket."""

import re
import socket
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from dagwire_server.base.errors import StartupError
from dagwire_server.base.values import quote
from dagwire_server.nodes.builtin import NotAllowedError

type Address = IPv4Address | IPv6Address

# These are listed because `is_global` differs between patch releases, and passes multicast.
_NOT_PUBLIC = [
    ip_network(network)
    for network in (
        "0.0.0.0/8",  # this host
        "10.0.0.0/8",
        "100.64.0.0/10",  # carrier-grade NAT
        "127.0.0.0/8",
        "168.63.129.16/32",  # Azure's host agent
        "169.254.0.0/16",  # link-local, with the clouds' metadata services
        "172.16.0.0/12",
        "192.0.0.0/24",  # protocol assignments
        "192.0.2.0/24",  # documentation
        "192.88.99.0/24",  # 6to4 relays
        "192.168.0.0/16",
        "198.18.0.0/15",  # benchmarking
        "198.51.100.0/24",  # documentation
        "203.0.113.0/24",  # documentation
        "224.0.0.0/3",  # multicast, reserved and broadcast
        "2001::/23",  # protocol assignments, with Teredo
        "2001:db8::/32",  # documentation
        "3fff::/20",  # documentation
    )
]
_GLOBAL_UNICAST = IPv6Network("2000::/3")
_NAT64 = IPv6Network("64:ff9b::/96")
_LOOPBACK = ("127.0.0.1", "::1")

_NAME = re.compile(r"([a-z0-9_-]{1,63}\.)*(?!\d+\.?$)[a-z0-9_-]{1,63}\.?")
_NUMERIC = re.compile(r"[0-9][0-9a-fx.]*")
_ENDPOINT = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<plain>[^:]+))(?::(?P<port>[0-9]{1,5}))?")


def parse_host(text: str) -> Address | str:
    """An address in any form that a resolver takes, or else a name in lower-case ASCII."""
    with suppress(ValueError):
        return _unmapped(IPv6Address(text))
    name = text.encode("idna").decode().lower()
    if _NUMERIC.fullmatch(name):
        with suppress(OSError):  # It reads 127.1, 0x7f.0.0.1 and 2130706433 too.
            return IPv4Address(socket.inet_aton(name.removesuffix(".")))
    if not _NAME.fullmatch(name):
        raise ValueError("not a host name or an IP address")
    return name


@lru_cache(maxsize=1024)
def parse_endpoint(text: str) -> tuple[Address | str, int | None]:
    """Read `host`, `host:port` or `[IPv6]:port`."""
    match = _ENDPOINT.fullmatch(text)
    if not match:
        raise ValueError("not a host with an optional port")
    port = int(match["port"]) if match["port"] else None
    if port is not None and not 0 < port < 65536:
        raise ValueError("the port is not between 1 and 65535")
    return parse_host(match["bracketed"] or match["plain"]), port


@lru_cache(maxsize=1024)
def format_endpoint(host: Address | str, port: int) -> str:
    return f"[{host}]:{port}" if isinstance(host, IPv6Address) else f"{host}:{port}"


def is_public(address: Address) -> bool:
    if isinstance(address, IPv6Address):
        if address in _NAT64:
            return is_public(IPv4Address(address.packed[-4:]))
        if (embedded := address.ipv4_mapped or address.sixtofour) is not None:
            return is_public(embedded)
        if address not in _GLOBAL_UNICAST:
            return False
    return not any(address in network for network in _NOT_PUBLIC)


@dataclass(frozen=True, slots=True)
class _Allowance:
    target: IPv4Network | IPv6Network | str
    port: int | None = None

    def covers(self, host: Address | str, port: int, address: Address) -> bool:
        if self.port not in (None, port):
            return False
        if isinstance(self.target, str):
            return self.target in ("*", str(host).removesuffix("."))
        return address in self.target


class AddressRules:
    """Public addresses, and what `--allow-host` names."""

    def __init__(self, allowed_hosts: Iterable[str]) -> None:
        self._allowances = [_parse_allowance(entry) for entry in allowed_hosts]
        self._permits = lru_cache(maxsize=1024)(self.permits)

    def permits(self, host: Address | str, port: int, address: Address) -> bool:
        """Whether to connect to `address`, which is what `host` has turned out to mean."""
        address = _unmapped(address)
        allowed = any(each.covers(host, port, address) for each in self._allowances)
        return allowed or is_public(address)

    def trusts(self, name: str, port: int) -> bool:
        """Whether a name is allowed whatever it resolves to."""
        return any(
            each.target in ("*", name.removesuffix(".")) and each.port in (None, port)
            for each in self._allowances
        )

    def choose(self, param: str, host: Address | str, port: int, found: Sequence[str]) -> list[str]:
        """Those of a host's addresses that may be connected to. To have none is a refusal."""
        if permitted := [each for each in found if self.permits(host, port, ip_address(each))]:
            return permitted
        raise _refusal(param, host, port)

    def check(self, param: str, host: Address | str, port: int) -> None:
        """Refuse a host that needs no look-up to be checked."""
        if not isinstance(host, str):
            if not self._permits(host, port, host):
                raise _refusal(param, host, port)
        elif host.removesuffix(".") == "localhost":
            self.choose(param, host, port, _LOOPBACK)


def _unmapped(address: Address) -> Address:
    mapped = address.ipv4_mapped if isinstance(address, IPv6Address) else None
    return address if mapped is None else mapped


def _parse_allowance(entry: str) -> _Allowance:
    if entry == "*":
        return _Allowance(entry)
    with suppress(ValueError):
        return _Allowance(ip_network(entry, strict=False))
    try:
        host, port = parse_endpoint(entry)
    except ValueError as error:
        raise StartupError(
            f"--allow-host {quote(entry)} is not a name, an IP address, one of those with a port, "
            "a CIDR network or *"
        ) from error
    return _Allowance(host.removesuffix(".") if isinstance(host, str) else ip_network(host), port)


def _refusal(param: str, host: Address | str, port: int) -> NotAllowedError:
    endpoint = format_endpoint(host, port)
    return NotAllowedError(
        param,
        f"{endpoint} is not a public address, and no --allow-host names it",
        f"start the server with --allow-host {endpoint}",
    )
