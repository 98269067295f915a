"""A person at the page, in one tab."""

import asyncio
import itertools
from urllib.parse import urlencode

from playwright.async_api import expect

from tests.api.http.clients import link_of

PATIENCE_MS = 40_000


class Visitor:
    def __init__(self, page, server):
        self.page = page
        self.server = server
        self.panel = page.get_by_role("complementary", name="Details")
        self.dialog = page.get_by_role("dialog")
        self.complaints = []
        page.set_default_timeout(PATIENCE_MS)
        page.on("pageerror", self.complaints.append)
        page.on("console", self._check_message)
        page.on("request", self._check_request)

    @property
    def origin(self):
        return link_of(self.server).partition("#")[0]

    async def visit(self, path, token=None, **query):
        """Come in by a link with a token, and go to a view."""
        await self.page.goto(f"{self.origin}#token={token or self.server.token}")
        await self.go(path, **query)

    async def go(self, path, **query):
        await self.page.evaluate("to => { location.hash = to }", f"#/{path}?{urlencode(query)}")

    def node(self, title, status):
        return self.page.get_by_role("option", name=f"{title}, {status}", exact=True)

    def section(self, title):
        return self.panel.get_by_role("region", name=title, exact=True)

    async def press(self, name, within=None):
        await (within or self.page).get_by_role("button", name=name, exact=True).click()

    async def lose_first_reply(self, path):
        """The server gets the request, and the page never hears of it. Gives a signal of that."""
        requests, lost = itertools.count(), asyncio.Event()

        async def handle(route):
            if next(requests):
                await route.continue_()
            else:
                await route.fetch()
                await route.abort()
                lost.set()

        await self.page.route(f"**/{path}", handle)
        return lost

    async def sees_run(self, status):
        await expect(self.page.locator(".run-header > .badge")).to_have_text(status)

    async def sees_selected(self, title):
        await expect(self.panel.get_by_role("heading", level=2)).to_have_text(title)

    async def edges(self, count):
        """Once so many are drawn: the state of each, by `source target`."""
        drawn = self.page.locator("[data-edge]")
        await expect(drawn).to_have_count(count)
        read = "paths => paths.map(({dataset}) => [dataset.edge, dataset.state])"
        return dict(await drawn.evaluate_all(read))

    def _check_message(self, message):
        if "Content Security Policy" in message.text:
            self.complaints.append(message.text)

    def _check_request(self, request):
        if not request.url.removeprefix("blob:").startswith(self.origin):
            self.complaints.append(f"it asked for {request.url}")
