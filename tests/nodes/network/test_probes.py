"""`tcp` and `dns`."""

import asyncio

import dns.message
import dns.rcode
import dns.rrset
import pytest

from tests.nodes.graphs import output_of, run_node

# Points the server's resolver at the test's name server. A plugin must define a type.
RESOLVER_PLUGIN = """
import dagwire, dns.asyncresolver

resolver = dns.asyncresolver.default_resolver = dns.asyncresolver.Resolver(configure=False)
resolver.port = {port}
resolver.nameservers = ["127.0.0.1"]
unused = dagwire.node("unused")(lambda ctx: None)
"""
ZONE = {
    "notes.test.": ("TXT", '"v=1 " "more"'),
    "alias.test.": ("CNAME", "real.test."),
}


class NameServer(asyncio.DatagramProtocol):
    def connection_made(self, transport):
        self.transport = transport

    def datagram_received(self, data, address):
        response = dns.message.make_response(dns.message.from_wire(data))
        name = response.question[0].name.to_text()
        if name in ZONE:
            response.answer.append(dns.rrset.from_text(name, 60, "IN", *ZONE[name]))
        else:
            response.set_rcode(dns.rcode.NXDOMAIN)
        self.transport.sendto(response.to_wire(), address)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_tcp_reports_an_open_port(local, serve, host):
    address = f"{host}:{(await serve()).server.port}"
    assert await output_of(local, "tcp", {"address": address}) == {"ok": True, "address": address}


async def test_tcp_fails_on_a_closed_port_and_may_be_retried(local, closed_port):
    node = await run_node(local, "tcp", {"address": f"127.0.0.1:{closed_port}"}, retry=1)
    assert node.error.message == f"cannot connect to 127.0.0.1:{closed_port}: Connection refused"
    assert node.attempts == 2


async def test_dns_gives_addresses_from_the_hosts_file(client):
    output = await output_of(client, "dns", {"name": "localhost"})
    assert "127.0.0.1" in output.pop("addrs")
    assert output == {"name": "localhost", "record": "ip"}


async def test_dns_gives_txt_and_cname_records(start_server, tmp_path):
    transport, _ = await asyncio.get_running_loop().create_datagram_endpoint(
        NameServer, local_addr=("127.0.0.1", 0)
    )
    plugin = tmp_path / "test_resolver.py"
    plugin.write_text(RESOLVER_PLUGIN.format(port=transport.get_extra_info("sockname")[1]))
    async with start_server("--plugin", str(plugin)).client() as client:
        txt = await output_of(client, "dns", {"name": "notes.test", "record": "TXT"})
        cname = await output_of(client, "dns", {"name": "alias.test", "record": "cname"})
        absent = await run_node(client, "dns", {"name": "absent.test", "record": "txt"})
    transport.close()
    assert txt == {"name": "notes.test", "record": "txt", "txt": ["v=1 more"]}
    assert cname["cname"] == "real.test."
    assert "does not exist" in absent.error.message
