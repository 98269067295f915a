import gzip
import socket
import ssl
import subprocess
import time
from types import SimpleNamespace
from unittest.mock import AsyncMock
from urllib.parse import quote

import pytest
from aiohttp import web

from dagwire_server.base.limits import Limits
from dagwire_server.base.memory import MemoryBudget
from dagwire_server.nodes.builtin import NotAllowedError
from dagwire_server.nodes.large_data import Reservations
from dagwire_server.nodes.network import client as http_client
from dagwire_server.nodes.network.addresses import AddressRules
from dagwire_server.nodes.network.request import Request
from tests import stored
from tests.nodes.graphs import fault_of, output_of, run_late, run_node, single


def redirect(status, location):
    return {"status": status, "headers": {"Location": location}}


def hang_up(request):
    request.transport.abort()
    return web.Response()


async def test_a_request_carries_its_params_and_gives_the_response(local, serve):
    headers = [("X-Tag", "a"), ("X-Tag", "b")]
    site = await serve({"status": 201, "text": '{"id": 1}', "headers": headers})
    params = {
        "method": "post",
        "url": f"{site.url}/a%2Fb?x=1",
        "query": {"q": "a &b", "n": [2, True]},
        "headers": {"X-Count": 3, "Content-Length": 1},
        "json": {"big": 10**30},
    }
    output = await output_of(local, "http", params)
    assert (output["status_code"], output["body"], output["json"]) == (201, '{"id": 1}', {"id": 1})
    assert output["headers"]["x-tag"] == "a, b"
    (request,) = site.requests
    assert (request.method, request.raw_path) == ("POST", "/a%2Fb?x=1&q=a%20%26b&n=2&n=true")
    assert (request.content_type, request.headers["X-Count"]) == ("application/json", "3")
    assert site.bodies == [b'{"big":%d}' % 10**30]


async def test_a_template_in_a_url_stays_data(local, serve):
    site = await serve()
    graph = single("http", {"url": "${{ input.base }}/users/${{ input.name }}"})
    await local.run(graph, input={"base": site.url, "name": "../a?b#c"})
    assert site.requests[0].raw_path == "/users/..%2Fa%3Fb%23c"


async def test_an_error_status_fails_with_its_output_unless_listed(local, serve):
    site = await serve({"status": 404, "text": "gone"})
    node = await run_node(local, "http", {"url": site.url})
    assert (node.status, node.output["body"]) == ("failed", "gone")
    assert "HTTP 404" in node.error.message
    output = await output_of(local, "http", {"url": site.url, "ok_status": [404]})
    assert output["status_code"] == 404


@pytest.mark.parametrize(
    ("method", "answers", "fields", "attempts"),
    [
        ("GET", [{"status": 400}], {}, 1),
        ("GET", [{"status": 501}], {}, 1),
        ("GET", [{"status": 502}], {}, 2),
        ("GET", [{"status": 429, "headers": {"Retry-After": "3601"}}], {}, 1),
        ("GET", [{"status": 503, "headers": {"Retry-After": "inf"}}], {}, 1),
        ("GET", [hang_up], {}, 2),
        ("POST", [{"status": 503}], {}, 2),
        ("POST", [{"status": 504}], {}, 1),
        ("POST", [hang_up], {}, 1),
        ("POST", [hang_up], {"idempotent": True}, 2),
        ("POST", [redirect(303, "/done"), {"status": 503}], {}, 1),
    ],
)
async def test_only_a_failure_that_is_safe_and_may_improve_is_retried(
    local, serve, method, answers, fields, attempts
):
    site = await serve(*answers)
    retry = {"count": 1, "delay": "1ms"}
    node = await run_node(local, "http", {"url": site.url, "method": method}, retry=retry, **fields)
    assert (node.status, node.attempts) == ("failed", attempts)
    if method == "POST":
        assert [request.method for request in site.requests].count("POST") == attempts


@pytest.mark.parametrize(
    ("method", "idempotent", "attempts"), [("POST", None, 1), ("POST", True, 2), ("PUT", None, 2)]
)
async def test_a_timed_out_post_is_sent_again_only_if_idempotent(
    local, method, idempotent, attempts
):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        params = {"url": f"http://127.0.0.1:{silent.getsockname()[1]}", "method": method}
        node = await run_late(local, "http", params, timeout="50ms", retry=1, idempotent=idempotent)
    assert (node.error.reason, node.attempts) == ("TIMEOUT", attempts)


@pytest.mark.parametrize("param", ["json", "body"])
async def test_a_body_without_a_method_is_posted_once(local, serve, param):
    site = await serve({"status": 504})
    await run_node(local, "http", {"url": site.url, param: [1]}, retry={"count": 1, "delay": "1ms"})
    assert [request.method for request in site.requests] == ["POST"]
    assert site.bodies[0] == b"[1]"


async def test_a_post_that_never_left_is_retried(local, closed_port):
    params = {"url": f"http://127.0.0.1:{closed_port}", "method": "POST"}
    node = await run_node(local, "http", params, retry={"count": 1, "delay": "1ms"})
    assert node.attempts == 2
    assert "Connection refused" in node.error.message


async def test_a_retry_waits_for_retry_after(local, serve):
    site = await serve({"status": 429, "headers": {"Retry-After": "1"}}, {})
    start = time.monotonic()
    await output_of(local, "http", {"url": site.url}, retry=1)
    assert time.monotonic() - start >= 1


async def test_connections_are_shared_between_runs_but_cookies_are_not(local, serve):
    peers = []

    def answer(request):
        peers.append(request.transport.get_extra_info("peername"))
        return web.Response(headers={"Set-Cookie": "session=1"})

    site = await serve(answer)
    for _ in range(2):
        await output_of(local, "http", {"url": site.url.replace("127.0.0.1", "localhost")})
    assert peers[0] == peers[1]
    assert "Cookie" not in site.requests[1].headers


async def test_credentials_follow_a_redirect_only_within_their_origin(local, serve):
    other = await serve()
    first = await serve(redirect(307, "/next"), redirect(307, other.url))
    params = {
        "method": "PUT",
        "url": first.url.replace("//", "//me:pw@"),
        "headers": {"X-Api-Key": "k", "Cookie": "a=b", "Accept": "text/csv"},
        "body": "data",
    }
    await output_of(local, "http", params)
    credentials = {"Authorization", "X-Api-Key", "Cookie"}
    assert credentials <= set(first.requests[1].headers)
    assert not credentials & set(other.requests[0].headers)
    assert (other.requests[0].headers["Accept"], other.bodies) == ("text/csv", [b"data"])


@pytest.mark.parametrize(
    ("location", "message"), [("/again", "more than 10 redirects"), ("file:///a", "invalid URL")]
)
async def test_a_redirect_that_leads_nowhere_fails(local, serve, location, message):
    site = await serve(redirect(302, location))
    assert message in (await run_node(local, "http", {"url": site.url})).error.message


async def test_a_line_break_in_a_header_fails_the_node(local, serve):
    site = await serve()
    node = await run_late(local, "http", {"url": site.url, "headers": {"A": "b\r\nC: d"}})
    assert "line break" in node.error.message
    assert not site.requests


async def test_a_body_is_bounded_after_decompression(local, serve):
    bomb = gzip.compress(bytes(40_000_000), compresslevel=1)
    site = await serve({"body": bomb, "headers": {"Content-Encoding": "gzip"}})
    node = await run_node(local, "http", {"url": site.url}, retry=1)
    assert (node.error.reason, node.attempts) == ("LIMIT_EXCEEDED", 1)
    assert "33,554,432" in node.error.message


async def test_an_untrusted_certificate_is_refused_for_good(local, serve, tmp_path):
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=localhost -keyout key -out cert"
    subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    site = await serve(ssl=tls)
    node = await run_node(local, "http", {"url": site.url.replace("http", "https")}, retry=1)
    assert "certificate verify failed" in node.error.message
    assert node.attempts == 1


async def test_only_allowed_hosts_are_reached_whatever_leads_to_them(start_server, serve):
    forbidden = await serve()
    port = forbidden.server.port
    hosts = ["127.0.0.1", "localhost", "127.1", "2130706433", "0x7f000001", "[::ffff:127.0.0.1]"]
    allowed = await serve(*(redirect(302, f"http://{host}:{port}") for host in hosts))
    server = start_server(
        "--allow-host", f"127.0.0.1:{allowed.server.port}", env={"http_proxy": forbidden.url}
    )
    async with server.client() as client:
        for host in hosts:
            params = {"url": f"http://{host}:{port}"}
            for refusal in (
                await fault_of(client, "http", params),
                await fault_of(client, "tcp", {"address": f"{host}:{port}"}),
                (await run_late(client, "http", params)).error,
                (await run_node(client, "http", {"url": allowed.url})).error,
            ):
                assert refusal.reason == "NOT_ALLOWED"
                assert "--allow-host" in refusal.message
    assert (len(allowed.requests), forbidden.requests) == (len(hosts), [])


async def test_a_name_is_checked_by_the_address_it_resolves_to(serve, monkeypatch):
    monkeypatch.setattr(http_client, "addresses_of", AsyncMock(return_value=["127.0.0.1"]))
    site = await serve()
    allowed, other = (
        Request.from_params({"url": f"http://{name}:{site.server.port}"})
        for name in ("allowed.test", "other.test")
    )
    connections = http_client.HttpClient(AddressRules(["allowed.test"]), None, Limits())
    attempt = SimpleNamespace(params={}, timeout=None), Reservations(MemoryBudget(2**30)).new()
    assert (await connections.exchange(allowed, *attempt)).status == 200
    with pytest.raises(NotAllowedError, match="--allow-host other"):
        await connections.exchange(other, *attempt)
    await connections.close()
    assert len(site.requests) == 1


async def test_a_secret_in_a_failing_url_is_kept_nowhere(start_server, serve, closed_port):
    secret = "hunter2 /+é&swordfish"
    echo = await serve(lambda r: web.Response(status=500, text=f"{r.raw_path} {r.query['key']}"))
    rude = await serve(hang_up)
    bases = [echo.url, rude.url, f"http://127.0.0.1:{closed_port}", "http://127.0.0.1:port"]
    url = "${{ input.base }}/${{ secrets.KEY }}?key=${{ secrets.KEY }}"
    graph = single("http", {"url": url, "query": {"again": "${{ secrets.KEY }}"}})
    server = start_server("--allow-host", "127.0.0.1", env={"DAGWIRE_SECRET_KEY": secret})
    seen = []
    async with server.client() as client:
        for base in bases:
            run = await client.run(graph, input={"base": base})
            assert run.status == "failed"
            seen += [await client.get(run.id), *[event async for event in client.watch(run.id)]]
    server.kill()
    assert quote(secret, safe="") in echo.requests[0].raw_path
    files = [path.read_bytes() for path in server.folder.rglob("*") if path.is_file()]
    files.append(stored.everything(server.store))
    kept = b"".join([repr([seen, server.stderr]).encode(), *files])
    assert b"HTTP 500" in b"".join(files)
    assert b"hunter2" not in kept
    assert b"swordfish" not in kept
