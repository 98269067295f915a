import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import grpc
import pytest
import trustme
from opentelemetry import trace

import dagwire
from dagwire.v1 import engine_pb2_grpc
from tests.harness import DAGWIRE
from tests.sdk.graphs import value


async def test_a_token_is_made_listed_used_and_revoked(server, client):
    name = uuid4().hex
    made = await client.create_token(name, ["watch", "approve"])

    assert made.secret not in repr(made)
    async with server.client(token=made.secret) as named:
        token = await named.whoami()
        assert (token.name, token.namespace, token.roles) == (name, "default", ["watch", "approve"])
        assert token in await client.list_tokens()
        with pytest.raises(dagwire.PermissionDeniedError, match="submit"):
            await named.run(value({}))
        await client.delete_token(name)
        with pytest.raises(dagwire.AuthenticationError, match="revoked"):
            await named.whoami()


async def test_an_unknown_role_is_refused_with_the_known_ones(client):
    with pytest.raises(dagwire.InvalidRequestError, match=r'role: "root" \(available: submit, '):
        await client.create_token("x", "root")


@pytest.fixture
def pem(tmp_path):
    """An authority, and a certificate and a key from it for a server and for a client."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    for name in ("server", "client"):
        issued = authority.issue_cert("127.0.0.1")
        issued.cert_chain_pems[0].write_to_path(tmp_path / name)
        issued.private_key_pem.write_to_path(tmp_path / f"{name}.key")
    return tmp_path


def test_mutual_tls_admits_the_client_that_shows_its_certificate(start_server, pem):
    own = "--tls-cert", pem / "server", "--tls-key", pem / "server.key"
    server = start_server(*own, "--tls-client-ca", pem / "ca")
    trusting = {"token": server.token, "ca_file": pem / "ca", "retry_for": 0}
    identity = {"cert_file": pem / "client", "key_file": pem / "client.key"}

    with dagwire.Client(server.address, **trusting, **identity) as client:
        assert client.whoami().roles == ["admin"]
    with (
        dagwire.Client(server.address, **trusting) as client,
        pytest.raises(dagwire.UnavailableError),
    ):
        client.whoami()

    variables = {
        "DAGWIRE_SERVER": server.address,
        "DAGWIRE_TLS_CA": pem / "ca",
        "DAGWIRE_CLIENT_CERT": pem / "client",
        "DAGWIRE_CLIENT_KEY": pem / "client.key",
    }
    shown = subprocess.check_output([*DAGWIRE, "whoami"], env=server.env | variables, text=True)
    assert "the server's own token" in shown


def test_a_certificate_without_its_own_key_is_refused_at_once(pem):
    with pytest.raises(dagwire.InvalidRequestError, match="together"):
        dagwire.AsyncClient(cert_file=pem / "client")
    with pytest.raises(dagwire.InvalidRequestError, match="not a PEM certificate and its"):
        dagwire.AsyncClient(cert_file=pem / "client", key_file=pem / "server.key")


class Eavesdropper(engine_pb2_grpc.EngineServiceServicer):
    """Refuses each submission and fork with the trace context that it came with."""

    def SubmitGraph(self, request, context):
        sent = dict(context.invocation_metadata())
        context.abort(grpc.StatusCode.NOT_FOUND, sent.get("traceparent", "none"))

    ForkRun = SubmitGraph


def test_the_active_span_travels_with_a_submission_and_a_fork():
    server = grpc.server(ThreadPoolExecutor(1))
    engine_pb2_grpc.add_EngineServiceServicer_to_server(Eavesdropper(), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    span = trace.NonRecordingSpan(trace.SpanContext(0xA, 0xB, False, trace.TraceFlags(1)))

    with dagwire.Client(address, token="any") as client:
        for call in (lambda: client.submit(value({})), lambda: client.fork("run")):
            with trace.use_span(span), pytest.raises(dagwire.NotFoundError) as traced:
                call()
            assert str(traced.value) == f"00-{0xA:032x}-{0xB:016x}-01"
            with pytest.raises(dagwire.NotFoundError, match="none"):
                call()
    server.stop(None)


def test_a_program_without_opentelemetry_never_imports_it(server):
    program = f"""
import sys, dagwire
dagwire.Client({server.address!r}).run({value({})})
print("opentelemetry" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], env=server.env) == b"False\n"
