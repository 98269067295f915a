"""The address rules as a pure function. Nothing here opens a socket."""

from ipaddress import ip_address

import pytest

from dagwire_server.base.errors import StartupError
from dagwire_server.nodes.builtin import NotAllowedError
from dagwire_server.nodes.network.addresses import AddressRules, is_public, parse_host


@pytest.mark.parametrize(
    "address",
    [
        "1.1.1.1",
        "172.32.0.1",
        "2606:4700::1",
        "::ffff:1.1.1.1",
        "64:ff9b::101:101",
        "2002:101:101::",
    ],
)
def test_global_unicast_is_public_in_every_wrapping(address):
    assert is_public(ip_address(address))


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "10.1.2.3", "100.64.0.1", "127.9.9.9", "169.254.1.1", "172.31.255.255"),
        *("192.0.0.8", "192.168.1.1", "198.18.0.1", "224.0.0.1", "255.255.255.255"),
        *("::", "::1", "fe80::1", "fec0::1", "fd00::1", "ff02::1", "2001::1", "2001:db8::1"),
        *("::ffff:127.0.0.1", "::127.0.0.1", "64:ff9b::a00:1", "64:ff9b:1::1", "2002:7f00:1::"),
    ],
)
def test_special_ranges_are_not_public_in_any_wrapping(address):
    assert not is_public(ip_address(address))


@pytest.mark.parametrize(
    "spelling",
    [
        *("127.1", "2130706433", "0x7f000001", "0177.0.0.1", "0X7F.0.0.1", "127.0.0.1."),
        *("::ffff:7f00:1", "\uff11\uff12\uff17\u30020\u30020\u30021"),
    ],
)
def test_an_odd_spelling_is_read_as_the_address_it_means(spelling):
    assert parse_host(spelling) == ip_address("127.0.0.1")


@pytest.mark.parametrize("text", ["", "a b", "1.2.3.4.5", "256.0.0.1", "a..b", "a\0b", "a\\b"])
def test_a_malformed_host_is_refused(text):
    with pytest.raises(ValueError):
        parse_host(text)


@pytest.mark.parametrize(
    ("allowed", "host", "port", "address", "permitted"),
    [
        ("db.internal", "DB.internal.", 80, "10.0.0.7", True),
        ("db.internal", "evil-db.internal", 80, "10.0.0.7", False),
        ("db.internal", "10.0.0.7", 80, "10.0.0.7", False),
        ("db.internal", "example.com", 80, "1.1.1.1", True),
        ("db.internal:5432", "db.internal", 5432, "10.0.0.7", True),
        ("db.internal:5432", "db.internal", 22, "10.0.0.7", False),
        ("10.0.0.7", "any.name", 80, "10.0.0.7", True),
        ("10.0.0.7:80", "10.0.0.7", 81, "10.0.0.7", False),
        ("10.0.0.0/8", "any.name", 80, "::ffff:10.2.3.4", True),
        ("10.0.0.0/8", "any.name", 80, "192.168.0.1", False),
        ("::1", "::1", 80, "::1", True),
        ("[::1]:80", "::1", 80, "::1", True),
        ("[::1]:80", "::1", 81, "::1", False),
        ("*", "any.name", 80, "127.0.0.1", True),
    ],
)
def test_an_allowance_covers_only_what_it_names(allowed, host, port, address, permitted):
    assert AddressRules([allowed]).permits(parse_host(host), port, ip_address(address)) is permitted


def test_only_the_public_addresses_of_a_mixed_answer_are_used():
    assert AddressRules([]).choose("url", "a.test", 80, ["10.0.0.1", "1.1.1.1"]) == ["1.1.1.1"]


def test_a_name_with_no_public_address_is_refused_with_the_flag():
    with pytest.raises(NotAllowedError, match=r"--allow-host a\.test:80"):
        AddressRules([]).choose("url", "a.test", 80, ["10.0.0.1", "::1"])


@pytest.mark.parametrize("entry", ["", "https://a.test", "a.test:0", "10.0.0.0/33", "*.test"])
def test_a_malformed_allowance_stops_the_start(entry):
    with pytest.raises(StartupError, match="--allow-host"):
        AddressRules([entry])
