import asyncio
import os
import re
import shutil
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest
import trustme

from dagwire_server.api.http.listener import open_socket
from dagwire_server.base.errors import StartupError
from dagwire_server.boot.config import Config
from dagwire_server.nodes.policy import Policy
from tests.api.http.clients import ENGINE, HTTP, Http, link_of, next_message
from tests.harness import DAGWIRE, clean_environment

MANUAL = Path(__file__).parents[3] / "docs" / "http.md"


def config(http):
    return Config(store="", policy=Policy(workspace=Path()), http=http)


async def test_no_other_site_is_let_in(http):
    stranger = Http(http.server, "")
    asking = {"origin": "https://example.com", "access-control-request-method": "POST"}
    smuggled = {"params": {"token": http.token}, "headers": {"cookie": f"token={http.token}"}}

    for path in (f"/{ENGINE}/ListRuns", "/tasks"):
        preflight = await stranger.request("OPTIONS", path, asking)
        allowed = await http.request("POST", path, asking, json={})
        assert preflight.status == 405
        assert (await stranger.request("POST", path, json={}, **smuggled)).status == 401
        for answer in (preflight, allowed):
            assert answer.headers["x-content-type-options"] == "nosniff"
            assert not re.search("access-control|cookie", " ".join(answer.headers), re.IGNORECASE)


@pytest.mark.skipif(sys.platform != "linux", reason="reserves a port that can still be bound")
def test_the_default_port_is_beside_grpcs_unless_that_is_taken():
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        beside = f"127.0.0.1:{reserved.getsockname()[1] - 1000}"

        with open_socket(config(""), beside) as first:
            assert first.getsockname() == reserved.getsockname()
            for grpc_address in (beside, "127.0.0.1:65535", "unix:socket"):
                with open_socket(config(""), grpc_address) as other:
                    assert other.getsockname()[0] == "127.0.0.1"


def test_an_address_that_cannot_be_served_is_refused_with_its_cause():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for address, cause in {
            f"127.0.0.1:{taken.getsockname()[1]}": "already in use",
            "127.0.0.1:70000": "the highest port",
            "8080": "HOST:PORT",
            "unix:socket": "HOST:PORT",
            "0.0.0.0:0": "--plaintext",
        }.items():
            with pytest.raises(StartupError, match=cause):
                open_socket(config(address), "127.0.0.1:1")


def test_a_terminal_gets_the_link_with_the_token_and_the_log_does_not(tmp_path):
    screen, terminal = os.openpty()
    process = subprocess.Popen(
        [*DAGWIRE, "serve", "--listen", "127.0.0.1:0", *HTTP],
        env=clean_environment(tmp_path),
        cwd=tmp_path,
        stderr=terminal,
    )
    os.close(terminal)
    with process, open(screen) as lines:
        try:
            invitation, logged = lines.readline(), lines.readline()
        finally:
            process.kill()

    link, token = re.fullmatch(
        r"Open (http://127\.0\.0\.1:\d+/)#token=(\S+)\n", invitation
    ).groups()
    assert token == (tmp_path / "data" / "dagwire" / "token").read_text()
    assert f'"link": "{link}"' in logged and token not in logged


async def test_sigterm_ends_idle_streams_and_connections_without_using_its_grace(start_server):
    server = start_server("--grace", "600", env={"DAGWIRE_TOKEN": "", "DAGWIRE_HTTP": ""})
    http = Http(server, (server.folder / "data" / "dagwire" / "token").read_text())
    async with http.session() as session:
        stream = await http.watch(session)
        await next_message(stream)
        assert (await session.get("/health")).status == 200

        assert await asyncio.to_thread(server.stop) == 0

        assert (await next_message(stream))["error"]["code"] == "unavailable"
    assert http.token not in "".join(server.stderr)
    assert len(server.stderr) == len(server.log())
    assert {entry["level"] for entry in server.log()} == {"info"}


async def test_mutual_tls_follows_its_files(start_server, tmp_path):
    old, new = trustme.CA(), trustme.CA()
    files = {name: tmp_path / name for name in ("key", "cert", "client-ca")}

    def install(authority):
        certificate = authority.issue_cert("127.0.0.1")
        certificate.private_key_pem.write_to_path(files["key"])
        certificate.cert_chain_pems[0].write_to_path(files["cert"])
        authority.cert_pem.write_to_path(files["client-ca"])

    async def connects(trusted, signer):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusted.configure_trust(context)
        if signer:
            signer.issue_cert("client").configure_cert(context)
        try:
            return (await http.get("/health", ssl=context)).status == 200
        except aiohttp.ClientError:
            return False

    async def admitted():
        pairs = [(old, old), (new, new), (old, new), (new, old), (old, None), (new, None)]
        return [pair for pair in pairs if await connects(*pair)]

    install(old)
    http = Http(start_server(*HTTP, *(f"--tls-{name}={path}" for name, path in files.items())))
    assert await admitted() == [(old, old)]
    files["key"].write_text("half a key")
    assert await admitted() == [(old, old)]
    install(new)
    assert await admitted() == [(new, new)]


@pytest.mark.skipif(not shutil.which("curl"), reason="needs curl")
def test_the_manuals_examples_work(http_server):
    script = "".join(re.findall(r"```sh\n(.*?)```", MANUAL.read_text(), re.DOTALL))
    variables = {
        "PATH": os.environ["PATH"],
        "URL": link_of(http_server).rstrip("/"),
        "AUTH": f"Authorization: Bearer {http_server.token}",
    }

    output = subprocess.check_output(["sh", "-ec", script], env=variables)

    for part in (rb'"{\"answer\":42}"', b"deadline_exceeded", b'"depends_on":["a"]', b"# TYPE"):
        assert part in output
