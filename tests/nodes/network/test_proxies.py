import ssl

import pytest
import trustme

from dagwire_server.base.errors import StartupError
from dagwire_server.base.limits import Limits
from dagwire_server.nodes.network.proxies import proxy_options
from dagwire_server.nodes.policy import Policy
from dagwire_server.nodes.registry import build_registry
from tests.nodes.graphs import output_of, run_node
from tests.proxy import Proxy
from tests.scripted_model import ScriptedModel


@pytest.fixture
async def proxy():
    async with Proxy() as started:
        yield started


async def test_a_proxy_carries_only_what_the_address_rules_allow(
    start_server, serve, proxy, tmp_path
):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    plain, secure = await serve({"text": "plain"}), await serve({"text": "secure"}, ssl=tls)
    named, barred = await serve(), await serve()
    detour = await serve({"status": 302, "headers": {"Location": barred.url}})
    hosts = [f"127.0.0.1:{site.server.port}" for site in (plain, secure, detour)]
    env = {
        "DAGWIRE_PROXY": proxy.url.replace("//127.0.0.1", "//me:p%40ss@localhost"),
        "DAGWIRE_ALLOW_HOST": ",".join([*hosts, f"localhost:{named.server.port}"]),
        "SSL_CERT_FILE": str(tmp_path / "ca.pem"),
    }
    async with start_server(env=env).client() as client:
        # The proxy gets the address that was checked, unless the name itself is allowed.
        for site, scheme, first_line in [
            (plain, "http", "GET http://127.0.0.1:"),
            (secure, "https", "CONNECT 127.0.0.1:"),
            (named, "http", "GET http://localhost:"),
        ]:
            await output_of(client, "http", {"url": f"{scheme}://localhost:{site.server.port}"})
            assert proxy.heads[-1].startswith(first_line)
            assert "Proxy-Authorization: Basic bWU6cEBzcw==" in proxy.heads[-1]
            assert site.requests[0].headers["Host"] == f"localhost:{site.server.port}"
        assert "Proxy-Authorization" not in secure.requests[0].headers

        node = await run_node(client, "http", {"url": detour.url})
        assert (node.error.reason, barred.requests, len(proxy.heads)) == ("NOT_ALLOWED", [], 4)

        proxy.refuses = True
        node = await run_node(client, "http", {"url": f"https://{hosts[0]}"}, retry=1)
        assert (node.attempts, "the proxy answered HTTP 403" in node.error.message) == (1, True)


@pytest.mark.parametrize("url", ["socks5://me:hunter2@a:1", "a:1", "http://me:hunter2/@a"])
def test_a_wrong_proxy_stops_the_start_without_showing_its_password(tmp_path, url):
    with pytest.raises(StartupError, match="--proxy takes") as refusal:
        build_registry(Policy(workspace=tmp_path, proxy=url), Limits(), ())
    assert "hunter2" not in str(refusal.value)


async def test_services_on_loopback_never_meet_the_environments_proxy(
    start_server, serve, proxy, tmp_path
):
    tools = await serve({"status": 404})
    variables = ("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "ALL_PROXY")
    env = dict.fromkeys(variables, proxy.url) | {"NO_PROXY": "", "no_proxy": ""}
    with ScriptedModel() as model:
        services = model.services_file(tmp_path, f'[mcp.web]\nurl = "{tools.url}"\nkey = "k"')
        async with start_server("--services", services, env=env).client() as client:
            for name in "openai/scripted", "anthropic/scripted":
                model.script("Hi")
                await output_of(client, "ai", {"model": name, "prompt": "Hello"})
            await run_node(client, "mcp", {"server": "web"})
    assert (tools.requests[0].headers["Authorization"], proxy.heads) == ("Bearer k", [])


def test_only_tls_to_another_machine_may_use_the_environments_proxy():
    local = "127.1", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0", "LOCALHOST.", "a.localhost"
    for url in "http://models.test", *(f"https://{host}:8" for host in local):
        assert proxy_options(url)["trust_env"] is False
    assert proxy_options("https://models.test") == {}
