"""The view of one run."""

import re

import pytest
from playwright.async_api import expect

from tests.graphs import chain, edge, graph, node
from tests.harness import until
from tests.scripted_model import Reply

pytestmark = pytest.mark.asyncio(loop_scope="module")

CROSSED_LABELS = """() => [...document.querySelectorAll(".connector-label")].filter(label => {
    const {left, right, top, bottom} = label.getBoundingClientRect();
    const crosses = path => Array.from({length: path.getTotalLength() / 4}).some((_, step) => {
        const {x, y} = path.getPointAtLength(4 * step).matrixTransform(path.getScreenCTM());
        return left < x && x < right && top < y && y < bottom;
    });
    return [...document.querySelectorAll("[data-edge]")].filter(crosses).length !== 1;
}).map(label => label.textContent)"""


async def test_the_graph_is_drawn_live_and_says_why_nodes_wait_or_were_skipped(visitor, client):
    run = await client.submit(
        graph(
            node("held", "gate", {"name": "live"}),
            node("rate", "value", {"risk": "high"}, depends_on="held"),
            node("careful"),
            node("quick"),
            node("ship", join="any", depends_on="careful"),
            node("audit", join="any", depends_on="careful"),
            node("rescue"),
            node("both", depends_on="quick"),
            node("unwanted", if_="false"),
            edges=[
                edge("rate", "careful", "$.risk == 'high'"),
                edge("rate", "quick", "length($.risk) == 3"),
                edge("rate", "ship", "$.risk == 'low'"),
                edge("rate", "audit", "length($.risk) == 4"),
                edge("held", "rescue", on="failed"),
                edge("rate", "both", "$.risk == 'high'"),
                edge("rate", "unwanted", "$.risk == 'high'"),
            ],
        )
    )
    await visitor.visit(f"runs/{run.id}", node="rate")
    await expect(visitor.node("held", "running")).to_be_visible()
    await expect(visitor.panel).to_contain_text("Waiting for 1 earlier node:held")
    assert set((await visitor.edges(11)).values()) == {"open"}

    await client.run(graph(node("a", "open", {"name": "live"})))
    await visitor.sees_run("Completed")
    assert await visitor.edges(11) == {
        "held rate": "taken",
        "held rescue": "untaken",
        "rate careful": "taken",
        "rate quick": "untaken",
        "rate ship": "untaken",
        "rate both": "open",
        "quick both": "untaken",
        "rate unwanted": "taken",
        "rate audit": "taken",
        "careful ship": "taken",
        "careful audit": "taken",
    }
    assert await visitor.page.evaluate(CROSSED_LABELS) == []
    await visitor.node("quick", "skipped").click()
    await expect(visitor.panel).to_contain_text("is false: length($.risk) == 3")


async def test_the_edges_that_expressions_imply_are_drawn(visitor, client):
    plan = graph(
        node("a", "value", [1]),
        node("b c", "value", True),
        node("template", "value", ["${{ nodes.a.output }} and ${{ nodes['b c'].output }}"]),
        node("items", for_each="nodes.a.output"),
        node("target"),
        edges=[edge("a", "target", "nodes['b c'].output")],
    )
    layers = (await client.validate(plan)).layers
    expected = {f"{up} {each.id}" for layer in layers for each in layer for up in each.predecessors}
    await visitor.visit(f"runs/{(await client.run(plan)).id}")
    assert set(await visitor.edges(len(expected))) == expected


async def test_a_node_shows_its_params_output_attempts_cost_and_stream(visitor, client):
    huge = 10**30 + 1
    run = await client.run(
        graph(
            node("exact", "echo", {"n": huge}),
            node("flaky", "fail", {"times": 1, "message": "not yet"}, retry=1),
            node("paid", "spend", {"input_tokens": 1200, "output_tokens": 34, "cost": 0.25}),
            node("talker", "talk", {"chunks": ["\x1b[3", "2mone\x1b[0m ", "two"]}),
            node("large", "big", {"text": "é", "size": 200_000}),
        )
    )
    await visitor.visit(f"runs/{run.id}", node="exact")
    await expect(visitor.section("Output")).to_contain_text(f"n: {huge}")
    await expect(visitor.section("Params")).to_contain_text(f"n: {huge}")
    await visitor.go(f"runs/{run.id}", node="flaky")
    attempts = [re.compile(r"1\. Failed.*not yet"), re.compile(r"2\. Completed")]
    await expect(visitor.section("Attempts").get_by_role("listitem")).to_have_text(attempts)
    await visitor.go(f"runs/{run.id}", node="paid")
    await expect(visitor.panel).to_contain_text("Tokens1,200 in, 34 outCost0.25")
    await visitor.go(f"runs/{run.id}", node="talker")
    await expect(visitor.panel.locator("pre")).to_have_text("one two")

    await visitor.go(f"runs/{run.id}", node="large")
    await visitor.press("Load 391 KiB")
    async with visitor.page.expect_download() as download:
        await visitor.press("Download output.json")
    assert (await (await download.value).path()).read_text() == f'"{"é" * 200_000}"'


async def test_a_failed_item_shows_what_it_really_got_and_where_it_raised(visitor, client):
    params = {"how": "${{ item }}", "token": "${{ secrets.TOKEN }}"}
    run = await client.run(
        graph(
            node("each", "misbehave", params, for_each=["exit"]),
            node("flaky", "fail", {"times": 1, "error": {"output": {"half": "done"}}}, retry=1),
            node("leak", "echo", {"token": "${{ secrets.TOKEN }}"}),
            node("never", "echo", ["${{ nodes.each.output }}"]),
        )
    )
    await visitor.visit(f"runs/{run.id}", node="each/0")
    await expect(visitor.section("Item")).to_contain_text('"exit"')
    await expect(visitor.section("Params")).to_contain_text('how: "exit"token: "***"')
    await expect(visitor.section("Params")).to_contain_text("Secrets are masked")
    await expect(visitor.section("Attempts").get_by_text("raise SystemExit(3)")).to_be_visible()

    await visitor.go(f"runs/{run.id}", node="flaky")
    await visitor.section("Attempts").get_by_text("Output", exact=True).click()
    await expect(visitor.section("Attempt 1")).to_contain_text('half: "done"')
    await expect(visitor.panel).not_to_contain_text("masked")
    await visitor.go(f"runs/{run.id}", node="leak")
    await expect(visitor.section("Output")).to_contain_text("Secrets are masked")
    await visitor.go(f"runs/{run.id}", node="never")
    await expect(visitor.section("Params as written")).to_contain_text("${{ nodes.each.output }}")


async def test_a_waiting_node_says_what_it_waits_for(visitor, client):
    run = await client.submit(
        graph(node("each", "sleep", {"duration_ms": 600_000}, for_each=[1, 2], max_parallel=1))
    )
    await visitor.visit("runs")
    for node_id, words in {
        "each": "Waiting for its children",
        "each/0": "Waiting for its timer: ",
        "each/1": "max_parallel is 1",
    }.items():
        await visitor.go(f"runs/{run.id}", node=node_id)
        await expect(visitor.panel).to_contain_text(words)
    await expect(visitor.node("each #0", "waiting")).to_be_visible()
    await client.cancel(run.id)


async def test_markup_stays_text(visitor, client):
    markup = "<img src=x onerror=alert(1)><b id=planted>"
    schema = {"properties": {markup: {"enum": [markup], "description": markup}}}
    run = await client.run(
        graph(
            node("output", "echo", {markup: markup}, label=markup),
            node("stream", "talk", {"chunks": [markup]}),
            node("error", "fail", {"message": markup}),
            node(markup, "human", {"prompt": markup, "context": markup, "schema": schema}),
            name=markup,
            labels={markup: markup},
        )
    )
    await visitor.visit(f"runs/{run.id}")
    for node_id in ["output", "stream", "error", markup]:
        await visitor.go(f"runs/{run.id}", node=node_id)
        await visitor.sees_selected(markup if node_id == "output" else node_id)
        await expect(visitor.panel).to_contain_text(markup)
        await expect(visitor.page.locator("main img, #planted")).to_have_count(0)
    for path, shown_in in [("inbox", "article"), ("runs", "table")]:
        await visitor.go(path)
        await expect(visitor.page.locator(shown_in).filter(has_text=markup)).to_be_visible()
        await expect(visitor.page.locator("main img, #planted")).to_have_count(0)


async def test_the_keyboard_walks_the_graph_and_opens_folded_children(visitor, client):
    inner = {"tasks": {"push": {"node_type": "noop"}, "check": node("check", depends_on="push")}}
    deploy = node("deploy", "graph", {"graph": inner}, for_each=["eu", "us"], depends_on="build")
    run = await client.run(graph(node("build"), deploy))
    await visitor.visit(f"runs/{run.id}")

    async def walk(*steps):
        await expect(visitor.page.get_by_role("listbox", name="Graph")).to_be_focused()
        for key, title in steps:
            await visitor.page.keyboard.press(key)
            await visitor.sees_selected(title)

    await walk(("ArrowDown", "build"), ("ArrowDown", "deploy"), ("Enter", "Run"))
    await walk(("Home", "deploy #0"), ("ArrowRight", "deploy #1"), ("Enter", "Run"))
    assert await visitor.edges(1) == {"push check": "taken"}
    await walk(("End", "check"), ("ArrowUp", "push"), ("Escape", "Run"), ("Escape", "Run"))
    await expect(visitor.node("deploy #1", "completed")).to_be_visible()


async def test_children_have_their_edges_however_they_were_made(visitor, client, model):
    await client.save_template(
        "pair", "nodes: [{id: a, type: noop}, {id: b, type: noop, depends_on: a}]"
    )
    model.script(Reply(calls=[("echo", {})]), "done")
    run = await client.run(
        graph(
            node("saved", "graph", {"template": "pair@1"}),
            node("latest", "graph", {"template": "pair"}),
            node("plan", "value", {"graph": graph(*chain(3))}),
            node("computed", "graph", {"graph": "${{ nodes.plan.output.graph }}"}),
            node("loop", "value", "${{ iteration }}", until="$ == 1"),
            node("agent", "agent", {"prompt": "go", "tools": ["echo"]}),
        )
    )
    await client.save_template("pair", graph(node("a"), node("b")))
    await visitor.visit("runs")
    for parent, edges in {
        "saved": {"a b"},
        "computed": {"n0 n1", "n1 n2"},
        "latest": {"a b"},
        "agent": {"turn-0 turn-0-call-0", "turn-0-call-0 turn-1"},
        "loop": {"0 1"},
    }.items():
        await visitor.go(f"runs/{run.id}", **{"in": parent})
        assert await visitor.edges(len(edges)) == dict.fromkeys(edges, "taken")


async def test_an_open_run_is_drawn_as_it_grows(visitor, client):
    run = await client.submit({"open": True})
    await visitor.visit(f"runs/{run.id}")
    await expect(visitor.panel).to_contain_text("waits for its client")
    await client.extend(run.id, [node("a"), node("b", depends_on="a")])
    await expect(visitor.node("b", "completed")).to_be_visible()
    assert await visitor.edges(1) == {"a b": "taken"}

    requests = []
    visitor.page.on("request", lambda request: requests.append(request.url))
    for at in range(5):
        await client.extend(run.id, [node(f"c{at}", "value", {"at": at}, depends_on="b")])
    await expect(visitor.node("c4", "completed")).to_be_visible()
    assert set((await visitor.edges(6)).values()) == {"taken"}
    assert not any(url.endswith("GetRun") for url in requests)

    await visitor.node("c4", "completed").click()
    await visitor.press("Fork from here")
    await expect(visitor.dialog.get_by_label("Params of c4")).to_have_value('{\n  "at": 4\n}')


async def test_the_timeline_marks_the_critical_path(visitor, client):
    run = await client.submit(
        graph(
            node("start"),
            node("slow", "gate", {"name": "critical"}, depends_on="start"),
            node("fast", "echo", depends_on="start"),
            node("hi", depends_on="slow"),
            node("lo", if_="false", depends_on="slow"),
            node("off", if_="false", depends_on="hi"),
            node("end", depends_on=["off", "lo", "fast"], join="any"),
        )
    )
    await until(client.watch(run.id), "node_completed", "fast")
    await visitor.visit(f"runs/{run.id}", view="timeline")
    await expect(visitor.node("slow", "running")).to_be_visible()
    await client.run(graph(node("a", "open", {"name": "critical"})))
    await visitor.sees_run("Completed")
    await expect(visitor.page.locator(".critical b")).to_have_text(["start", "slow", "hi", "end"])
    await visitor.page.get_by_label("Critical path only").check()
    await expect(visitor.page.get_by_role("option")).to_have_count(4)


async def test_thousands_of_nodes_take_few_elements_and_each_can_be_reached(visitor, client):
    wide = [node(f"tile_{at}") for at in range(200)]
    pairs = [
        node(f"diff_{at}", depends_on=[f"tile_{at % 200}", f"tile_{at // 5}"]) for at in range(1000)
    ]
    run = await client.run(graph(*wide, *pairs, node("each", for_each=[*range(3000)])))
    everything = visitor.page.locator("main *")
    await visitor.visit(f"runs/{run.id}", node="diff_999")
    await expect(visitor.node("diff_999", "completed")).to_be_in_viewport()
    await expect(visitor.page.locator(".cells header")).to_contain_text(["tile200", "diff1,000"])
    assert await everything.count() < 1000

    await visitor.go(f"runs/{run.id}", node="each/1234")
    cell = await visitor.node("each #1234", "completed").bounding_box()
    await visitor.page.keyboard.press("Escape")
    await visitor.sees_selected("Run")
    await visitor.page.mouse.click(cell["x"] + cell["width"] / 2, cell["y"] + cell["height"] / 2)
    await visitor.sees_selected("each #1234")

    await visitor.page.get_by_role("link", name="Timeline").click()
    await visitor.page.get_by_role("listbox", name="Timeline").press("End")
    await expect(visitor.node("each #2999", "completed")).to_be_in_viewport()
    assert await everything.count() < 1000

    await visitor.go(f"runs/{(await client.run(graph(*chain(14)))).id}")
    await expect(visitor.node("n13", "completed")).to_be_in_viewport(ratio=0.9)
    # Its edges are too many for an event, so the log stores them apart.
    ids = [f"{'n' * 100}{at}" for at in range(1200)]
    long = [node(each, depends_on=ids[at - 1 : at]) for at, each in enumerate(ids)]
    await visitor.go(f"runs/{(await client.run(graph(*long))).id}")
    await expect(visitor.page.locator(".cells header")).to_have_text([f"{'n' * 100}100"] * 12)
