import socket

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.harness import ServerProcess


class Site:
    """A loopback HTTP server that gives the listed answers in turn, and then the last for ever."""

    def __init__(self, answers):
        self.requests = []
        self.bodies = []
        self.server = RawTestServer(self._answer)
        self._answers = answers

    @property
    def url(self):
        return f"http://127.0.0.1:{self.server.port}"

    async def _answer(self, request):
        answer = self._answers[min(len(self.requests), len(self._answers) - 1)]
        self.requests.append(request)
        self.bodies.append(await request.read())
        return answer(request) if callable(answer) else web.Response(**answer)


@pytest.fixture(scope="session")
def loopback_server(tmp_path_factory):
    server = ServerProcess(tmp_path_factory.mktemp("server"), "--allow-host", "127.0.0.1")
    yield server
    server.finish()


@pytest.fixture
async def local(loopback_server):
    """A client of a server that may reach 127.0.0.1."""
    async with loopback_server.client() as client:
        yield client


@pytest.fixture
async def serve():
    """Start a `Site`. An answer is the arguments of a response, or a function of the request."""
    sites = []

    async def serve(*answers, **options):
        sites.append(site := Site(answers or [{}]))
        await site.server.start_server(**options)
        return site

    yield serve
    for site in sites:
        await site.server.close()


@pytest.fixture
def closed_port():
    """Bound, so that nothing else can take it, but not listening."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]
