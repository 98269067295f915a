"""Signing in, the lists, and staying connected."""

import asyncio
import subprocess

import pytest
from playwright.async_api import expect

from dagwire_server.api.listening import bind
from tests.api.http.clients import ENGINE
from tests.api.tokens import make_token, unique
from tests.graphs import graph, node
from tests.harness import DAGWIRE, PLUGIN

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest.fixture
def held_address():
    """Bound but not listening: a server that names the port gets it, and no other is given it."""
    with bind("127.0.0.1:0") as holder:
        yield f"127.0.0.1:{holder.getsockname()[1]}"


async def test_the_page_asks_for_a_token_and_keeps_it_out_of_the_address(visitor):
    page = visitor.page
    await page.goto(f"{visitor.origin}#/runs/abc")
    await page.get_by_label("Token").fill("wrong")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("alert")).to_have_text("The server did not accept that token.")
    await page.get_by_label("Token").fill(visitor.server.token)
    await page.get_by_label("Stay signed in").check()
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("There is no such run")).to_be_visible()

    for broken in ("%", "%ff"):
        await page.goto(f"{visitor.origin}#token={broken}")
        await expect(page.get_by_role("alert")).to_contain_text("did not accept")
        await page.reload()
        await expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()

    await visitor.go("new")
    await page.get_by_label("Graph document").fill("name: private")
    await visitor.go("new", **{"from": "abc"})
    await expect(page.get_by_role("alert")).to_contain_text("no run")
    await expect(page.get_by_role("button", name="Submit")).to_have_count(0)
    await visitor.press("Sign out")
    assert await page.evaluate("Object.values(sessionStorage)") == []
    await page.goto(f"{visitor.origin}#token={visitor.server.token}")
    await expect(page).to_have_url(f"{visitor.origin}#/runs")
    await page.reload()
    await expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()
    assert await page.evaluate("Object.values(localStorage)") == []
    assert await page.context.cookies() == []


async def test_another_site_can_neither_call_the_server_nor_frame_the_page(visitor, context):
    other = await context.new_page()
    await other.goto(visitor.origin.replace("127.0.0.1", "localhost") + "health")
    call = """([url, token]) => fetch(url, {
        method: "POST",
        headers: {authorization: `Bearer ${token}`, "content-type": "application/json"},
        body: "{}",
    }).then(reply => reply.status, () => "blocked")"""
    arguments = [f"{visitor.origin}{ENGINE}/ListRuns", visitor.server.token]
    await visitor.visit("runs")
    assert await visitor.page.evaluate(call, arguments) == 200
    assert await other.evaluate(call, arguments) == "blocked"

    frame = "src => document.body.append(Object.assign(document.createElement('iframe'), {src}))"
    async with other.expect_console_message(lambda message: "frame-ancestors" in message.text):
        await other.evaluate(frame, visitor.origin)
    await other.close()


async def test_runs_are_listed_as_they_come_and_filtered(visitor):
    page = visitor.page
    token = await make_token(visitor.server, "admin", namespace=unique("list"))
    await visitor.visit("runs", token)
    await expect(page.get_by_text("No runs yet")).to_be_visible()
    async with visitor.server.client(token=token) as client:
        await asyncio.gather(*(client.run(graph(node("a"), name="old")) for _ in range(48)))
        await client.run(graph(node("a"), name="one", labels={"team": "a, b", "env": "test"}))
        await client.run(graph(node("a", "fail"), name="two", labels={"env": "test"}))
        await client.run(graph(node("a"), name="three"))
    names = page.locator("tbody b")
    await expect(names).to_have_text(["three", "two", "one", *["old"] * 47])
    await page.get_by_role("link", name="Older").click()
    await expect(names).to_have_text(["old"])
    await page.get_by_role("link", name="Newest").click()
    await page.get_by_role("link", name="env=test").first.click()
    await expect(names).to_have_text(["two", "one"])
    await page.get_by_label("Labels").fill("team")
    await expect(page.get_by_text("not a label filter")).to_be_visible()
    await page.get_by_label("Labels").fill("team=a, b, env=test")
    await expect(names).to_have_text(["one"])
    await page.get_by_role("link", name="Failed").click()
    await page.get_by_role("link", name="Clear the filters").click()
    await page.get_by_label("Name").fill("two")
    await expect(names).to_have_text(["two"])
    await names.click()
    await visitor.sees_run("Failed")
    await expect(visitor.panel).to_contain_text("told to fail")


async def test_workers_are_listed_and_a_node_says_that_it_waits_for_one(visitor, client, tmp_path):
    plugin = tmp_path / "remote.py"
    plugin.write_text("import dagwire\n@dagwire.node('remote')\ndef remote(ctx): return 1\n")
    flags = ["--server", visitor.server.address, "--plugin", plugin, "--name", "builder"]
    await visitor.visit("workers")
    await expect(visitor.page.get_by_text("No workers are connected")).to_be_visible()
    with subprocess.Popen([*DAGWIRE, "worker", *flags], env=visitor.server.env) as worker:
        try:
            row = visitor.page.get_by_role("row").filter(has_text="builder")
            await expect(row).to_contain_text("Connectedremote0 of 256")
        finally:
            worker.terminate()
    run = await client.submit(graph(node("a", "remote")))
    await visitor.go(f"runs/{run.id}", node="a")
    await expect(visitor.panel.locator(".note")).to_contain_text("worker")


async def test_the_theme_follows_the_system_unless_one_is_chosen(visitor):
    body, dark, light = visitor.page.locator("body"), "rgb(15, 17, 21)", "rgb(247, 248, 250)"
    await visitor.page.emulate_media(color_scheme="dark")
    await visitor.visit("runs")
    await expect(body).to_have_css("background-color", dark)
    await visitor.press("Theme: system")
    await expect(body).to_have_css("background-color", light)
    await visitor.page.evaluate("localStorage.clear()")


async def test_a_hidden_tab_lets_go_of_its_stream_and_catches_up_later(visitor, client):
    page = visitor.page

    def set_hidden(hidden):
        return page.evaluate(
            """value => {
                Object.defineProperty(document, "hidden", {value, configurable: true});
                document.dispatchEvent(new Event("visibilitychange"));
            }""",
            hidden,
        )

    run = await client.submit(graph(node("a", "gate")))
    await visitor.visit(f"runs/{run.id}")
    await visitor.sees_run("Running")
    async with page.expect_event("requestfailed", lambda sent: sent.url.endswith("WatchEvents")):
        await set_hidden(True)
    await client.cancel(run.id)
    await set_hidden(False)
    await visitor.sees_run("Cancelled")


async def test_a_run_is_followed_across_a_restart_with_no_event_repeated(
    visitor, held_address, start_server
):
    server = visitor.server = start_server("--http", held_address, "--plugin", PLUGIN)
    plan = graph(
        node("before", "talk", {"chunks": ["said once"]}),
        node("ask", "human", {"prompt": "Go on?"}, depends_on="before"),
        node("after", depends_on="ask"),
    )
    async with server.client() as client:
        run = await client.run(plan)
    script_lost = await visitor.lose_first_reply("layout.js")
    await visitor.visit(f"runs/{run.id}", node="before")
    await visitor.sees_run("Waiting")

    await script_lost.wait()
    server.kill()
    await expect(visitor.page.get_by_text("Reconnecting")).to_be_visible()
    server.address = "127.0.0.1:0"
    server.start()
    async with server.client() as client:
        await client.approve(run.id, "ask", by="ada")
    await expect(visitor.node("after", "completed")).to_be_visible()
    await expect(visitor.page.get_by_role("alert")).to_have_count(0)
    await expect(visitor.panel.locator("pre")).to_have_text("said once")
    await expect(visitor.section("Attempts").get_by_role("listitem")).to_have_count(1)
