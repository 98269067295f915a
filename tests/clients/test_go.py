"""What the Go client has beyond the shared scenarios."""

import pytest
import trustme

from tests.clients.drivers import output_of
from tests.clients.go import build

# A machine's first build compiles gRPC.
pytestmark = pytest.mark.timeout(600)


def test_the_example_serves_a_node_and_approves_its_output(start_server):
    example = build("shout", "build", "./examples/shout")
    assert output_of([example], start_server()) == 'Send HELLO GO?\n{"sent":"HELLO GO"}\n'


def test_the_live_tests_pass_with_a_client_certificate_and_the_local_token(start_server, tmp_path):
    tests = build("live", "test", "-c", "-tags=live", "./internal/live")
    authority = trustme.CA()
    ca, own = tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(ca)
    for path in own, tmp_path / "client.pem":
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
    flags = ["--tls-cert", own, "--tls-key", own, "--tls-client-ca", ca]
    server = start_server(*flags, env={"DAGWIRE_TOKEN": ""})
    assert "--- PASS" in output_of([tests, "-test.v", "-test.timeout=2m"], server, cwd=tmp_path)
