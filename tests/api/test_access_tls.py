import asyncio
import socket
import ssl

import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc
from yarl import URL

from dagwire.v1 import access_pb2, engine_pb2_grpc
from tests.api.http.clients import HTTP, link_of
from tests.api.tokens import bearer, refusal

SERVING = health_pb2.HealthCheckResponse.SERVING


def pem_pair(certificate):
    return certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes()


@pytest.fixture
def files(tmp_path):
    return {name: tmp_path / f"{name}.pem" for name in ("key", "cert", "client-ca")}


def start_with(start_server, files, authority, *flags):
    contents = (*pem_pair(authority.issue_cert("127.0.0.1")), authority.cert_pem.bytes())
    for (name, path), content in zip(files.items(), contents, strict=False):
        path.write_bytes(content)
        flags += f"--tls-{name}", path
    return start_server(*flags)


async def connects(server, trusted, client_authority=None):
    """Whether a new connection gets an answer."""
    pair = pem_pair(client_authority.issue_cert("client")) if client_authority else ()
    credentials = grpc.ssl_channel_credentials(trusted.cert_pem.bytes(), *pair)
    options = [("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.secure_channel(server.address, credentials, options) as channel:
        stub = engine_pb2_grpc.EngineServiceStub(channel)
        answer = stub.GetCaller(access_pb2.GetCallerRequest(), metadata=bearer(server.token))
        return await answer.code() == grpc.StatusCode.OK


async def test_a_new_pair_is_served_once_it_is_whole(start_server, files):
    old, new = trustme.CA(), trustme.CA()
    del files["client-ca"]
    server = start_with(start_server, files, old)
    key, cert = pem_pair(new.issue_cert("127.0.0.1"))
    for half_way in (
        lambda: files["cert"].write_bytes(cert[:200]),
        lambda: files["cert"].write_bytes(cert),
        files["key"].unlink,
        files["key"].touch,
    ):
        half_way()
        assert (await connects(server, old), await connects(server, new)) == (True, False)
    await asyncio.to_thread(server.wait_for_log, "keeping the last certificates")
    files["key"].write_bytes(key)
    assert (await connects(server, old), await connects(server, new)) == (False, True)


async def test_mutual_tls_follows_its_authority_while_probes_use_their_own_port(
    start_server, files
):
    own, other = trustme.CA(), trustme.CA()
    server = start_with(start_server, files, own, "--health", "127.0.0.1:0")

    async def admitted():
        return [await connects(server, own, signer) for signer in (own, other, None)]

    assert await admitted() == [True, False, False]
    files["client-ca"].write_bytes(b"")
    assert await admitted() == [True, False, False]
    files["client-ca"].write_bytes(other.cert_pem.bytes())
    assert await admitted() == [False, True, False]

    address = server.wait_for_log("answering health checks")["address"]
    async with grpc.aio.insecure_channel(address) as channel:
        for name in ("liveness", "readiness"):
            probe = health_pb2.HealthCheckRequest(service=name)
            assert (await health_pb2_grpc.HealthStub(channel).Check(probe)).status == SERVING
        stub = engine_pb2_grpc.EngineServiceStub(channel)
        asking = stub.GetCaller(access_pb2.GetCallerRequest(), metadata=bearer(server.token))
        assert (await refusal(asking)).startswith("UNIMPLEMENTED")


def test_no_session_is_resumed_once_its_clients_authority_is_removed(start_server, files):
    own, other = trustme.CA(), trustme.CA()
    server = start_with(start_server, files, own, *HTTP)
    https, rpc = URL(link_of(server)).port, int(server.address.rpartition(":")[2])

    def session_with(port, context, earlier=None):
        """None unless the server answers."""
        try:
            with (
                socket.create_connection(("127.0.0.1", port)) as plain,
                context.wrap_socket(plain, server_hostname="127.0.0.1", session=earlier) as secure,
            ):
                if port == https:  # gRPC speaks first.
                    secure.sendall(b"GET /health HTTP/1.1\r\nHost: x\r\n\r\n")
                return secure.session if secure.recv(1) else None
        except OSError:
            return None

    sessions = {}
    for version in (ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3):
        context = ssl.create_default_context(cadata=own.cert_pem.bytes().decode())
        context.maximum_version = version
        context.set_alpn_protocols(["h2"])
        own.issue_cert("client").configure_cert(context)
        sessions |= {(port, context): session_with(port, context) for port in (https, rpc)}
    assert [*map(bool, sessions.values())] == [False, True, True, True]

    files["client-ca"].write_bytes(other.cert_pem.bytes())

    assert not any(session_with(*client, earlier) for client, earlier in sessions.items())
