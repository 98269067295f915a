"""What the TypeScript client has beyond the shared scenarios."""

import json

import pytest
import trustme

from tests.clients.drivers import output_of
from tests.clients.typescript import PACKAGE, built
from tests.harness import ServerProcess

# The first test installs and builds the package.
pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def tokenless_server(tmp_path_factory):
    """Its clients have to find the token that it made."""
    env = {"DAGWIRE_TOKEN": "", "DAGWIRE_SECRET_KEY": "hunter2-0123456789abcdefghijklmn"}
    server = ServerProcess(tmp_path_factory.mktemp("server"), env=env)
    yield server
    server.finish()


@pytest.mark.parametrize("name", sorted(path.stem for path in PACKAGE.glob("test/*.test.ts")))
def test_its_own_tests_pass(name, tokenless_server):
    node, program = built(f"test/{name}.js")
    assert "# fail 0" in output_of([node, "--test-reporter=tap", program], tokenless_server)


def test_the_example_serves_a_type_and_follows_its_run(tokenless_server):
    printed = output_of(built("examples/words.js"), tokenless_server)
    assert printed.endswith("count [ 3, 2 ]\n{ words: [ 3, 2 ] }\n")


def test_a_client_and_a_worker_show_their_certificate(start_server, tmp_path):
    authority, ca, own = trustme.CA(), str(tmp_path / "ca.pem"), str(tmp_path / "own.pem")
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    server = start_server("--tls-cert", own, "--tls-key", own, "--tls-client-ca", ca)
    options = json.dumps({"caFile": ca, "certFile": own, "keyFile": own})
    assert output_of([*built("test/tls.js"), options], server) == "completed\n"


def test_a_certificate_for_another_address_is_refused(start_server, tmp_path):
    authority, ca, own = trustme.CA(), str(tmp_path / "ca.pem"), str(tmp_path / "own.pem")
    authority.cert_pem.write_to_path(ca)
    issued = authority.issue_cert("127.0.0.2", "dagwire.invalid")
    issued.private_key_and_cert_chain_pem.write_to_path(own)
    server = start_server("--tls-cert", own, "--tls-key", own)
    call = f"await new Client({json.dumps({'caFile': ca})}).get('a').catch(e => console.log(e))"
    node, index = built("src/index.js")
    program = [node, "--eval", f"import {{ Client }} from '{index}'; {call}; process.exit()"]
    assert "127.0.0.1 is not in the cert's list" in output_of(program, server)
