"""How smooth the web page is on large runs. It has no targets.

Each run is held by a first node until the page has drawn it, so that all of it happens on screen.
"""

import shutil
import time
from typing import Any

from playwright.sync_api import Page, expect, sync_playwright

import dagwire
from benchmarks.graphs import nodes_in
from benchmarks.report import report
from benchmarks.server import free_address, serving
from benchmarks.setup import Setup

ITEMS = 10_000
_HOLD = {"id": "hold", "type": "human", "params": {"prompt": "Start?"}}
_FAN_OUT = {
    "id": "each",
    "type": "sleep",
    "params": {"duration_ms": 100},
    "for_each": [*range(ITEMS)],
    "max_parallel": 500,
}
_RECORD_FRAMES = """() => {
    const times = (window.frameTimes = []);
    const record = (at) => times === frameTimes && times.push(at) && requestAnimationFrame(record);
    requestAnimationFrame(record);
}"""
_READ_FRAMES = "frameTimes.slice(1).map((time, at) => time - frameTimes[at])"


def _frames(page: Page) -> str:
    gaps = sorted(page.evaluate(_READ_FRAMES))
    return f"{1000 * len(gaps) / sum(gaps):.0f} a second, longest {gaps[-1]:.0f} ms"


def _measure(page: Page, client: dagwire.Client, nodes: list[Any], query: str) -> list[str]:
    held = [{**node, "depends_on": node.get("depends_on") or "hold"} for node in nodes]
    run = client.run({"nodes": [_HOLD, *held]})
    page.goto(f"{page.url.partition('#')[0]}#/runs/{run.id}?{query}")
    status = page.locator(".run-header > .badge")
    expect(status).to_have_text("Waiting")
    page.wait_for_timeout(1000)
    page.evaluate(_RECORD_FRAMES)
    client.approve(run.id, "hold", by="benchmark")
    status.filter(has_text="Completed").wait_for()
    live = _frames(page)

    began = time.perf_counter()
    page.reload()
    page.wait_for_function("() => document.querySelector('.cells, .card, .timeline-list i')")
    opening = time.perf_counter() - began

    page.mouse.move(400, 400)
    page.evaluate(_RECORD_FRAMES)
    for step in range(60):
        page.mouse.wheel(0, 30 if step < 30 else -30)
    return [f"{opening:.2f} s", live, _frames(page)]


def compare(setup: Setup) -> bool:
    cases = {path.name: (nodes_in(path), "") for path in setup.graphs}
    cases[f"for_each of {ITEMS:,}"] = ([_FAN_OUT], "in=each")
    address = free_address()
    with (
        serving(setup.new_store(), "--http", address) as server,
        dagwire.Client(server.address, token=server.token) as client,
        sync_playwright() as playwright,
    ):
        chromium = shutil.which("chromium")
        page = playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu"]
        ).new_page()
        page.goto(f"http://{address}/#token={server.token}")
        rows = [
            [name, view, *_measure(page, client, nodes, f"{query}&view={view}")]
            for name, (nodes, query) in cases.items()
            for view in ("graph", "timeline")
        ]
    return report(
        ["run", "view", "opens in", "frames as it runs", "frames, zooming or scrolling"], rows
    )
