import os
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.api.http.clients import HTTP
from tests.harness import PLUGIN, ServerProcess
from tests.scripted_model import ScriptedModel
from tests.web.visitor import PATIENCE_MS, Visitor


@pytest.fixture(scope="session")
def chromium():
    if not (path := shutil.which("chromium")):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("the web page's tests need `chromium` on PATH")
    return path


@pytest.fixture(scope="session")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="session")
def web_server(chromium, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("web")
    services = model.services_file(folder)
    flags = *HTTP, "--plugin", PLUGIN, "--services", services
    shared = ServerProcess(folder, *flags, env={"DAGWIRE_SECRET_TOKEN": "q7Zk2vX9pLw4Rt8NbC1y"})
    yield shared
    shared.finish()


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def context(chromium):
    """One profile for a module's tests, so that the page's files are cached. Tokens are per tab."""
    expect.set_options(timeout=PATIENCE_MS)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        # With no motion, since a spinner costs a browser without a GPU a frame's work each frame.
        yield await browser.new_context(reduced_motion="reduce")
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def client(web_server):
    async with web_server.client() as connected:
        yield connected


@pytest_asyncio.fixture(loop_scope="module")
async def visitor(context, web_server):
    """Every test also checks that the page threw nothing and asked no other origin for anything."""
    tab = Visitor(await context.new_page(), web_server)
    yield tab
    await tab.page.close()
    assert tab.complaints == []
