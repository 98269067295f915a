"""The page behind a real nginx."""

import asyncio

import pytest

from tests.api.http.clients import link_of
from tests.clients.drivers import eventually
from tests.clients.nginx import Nginx
from tests.graphs import graph, node
from tests.web.visitor import Visitor

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_run_is_followed_across_the_proxys_timeout(context, web_server, client, tmp_path):
    run = await client.submit(graph(node("held", "sleep", {"duration_ms": 600_000})))
    http = link_of(web_server).split("/")[2]
    with Nginx(tmp_path, web_server.address, http, timeout_ms=1000) as nginx:

        class ProxiedVisitor(Visitor):
            origin = f"http://{nginx.http_address}/"

        visitor = ProxiedVisitor(await context.new_page(), web_server)
        await visitor.visit(f"runs/{run.id}")
        await visitor.sees_run("Running")
        await asyncio.to_thread(eventually, lambda: nginx.timeouts("WatchEvents"), "the timeout")
        await client.cancel(run.id)
        await visitor.sees_run("Cancelled")
        await visitor.page.close()
    assert visitor.complaints == []
