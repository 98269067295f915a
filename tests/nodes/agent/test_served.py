"""Agents and their MCP tools on a real server, with a real store."""

import base64
import json
import re
from pathlib import Path

import pytest

import dagwire
from dagwire.tools import read_messages
from dagwire_server.nodes.ai.archive import MEDIA_TYPE
from tests.graphs import finish, graph, node
from tests.nodes.agent.driver import agent
from tests.nodes.graphs import output_of, run_node
from tests.nodes.mcp.awkward import LARGE_PNG, TOOLS
from tests.scripted_model import Reply

GRAPH_SCHEMA = Path(__file__).parents[3] / "docs" / "graph.schema.json"


def results(run):
    return [each["content"] for each in run.output["a"]["messages"] if each["role"] == "tool"]


def call(tool, server="far", **arguments):
    return {"server": server, "tool": tool, "arguments": arguments}


async def test_a_tool_is_retried_and_cached(client, model):
    flaky = {"type": "fail", "retry": 1, "cache": {"ttl": "1h"}}
    model.script(*[Reply(calls=[("fail", {"times": 1})])] * 2, "Done.")
    run = await finish(client, graph(agent(flaky)))
    assert results(run) == ['{"attempt":2}'] * 2
    assert run.nodes["a/turn-1-call-0"].metadata["cached"]


@pytest.mark.parametrize(
    "limit", [{"concurrency": {"key": "${{ run.id }}"}}, {"rate": {"per_second": 10}}]
)
async def test_the_calls_of_a_limited_tool_take_turns(client, model, limit):
    model.script(Reply(calls=[("sleep", {"duration_ms": 50})] * 2), "Done.")
    run = await finish(client, graph(agent({"type": "sleep", **limit})))
    first, second = sorted(run.nodes[f"a/turn-0-call-{n}"].started_at for n in range(2))
    assert (second - first).total_seconds() >= 0.05


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "echo", "rate": {"key": "${{ secrets.KEY }}", "per_second": 1}},
        {
            "type": "http",
            "params": {"headers": {"k": "${{ secrets.KEY }}"}},
            "approval": "arguments.method != 'GET'",
        },
    ],
)
async def test_a_secret_cannot_leak_through_a_key_or_past_a_condition(client, tool):
    (fault,) = (await client.validate(graph(agent(tool)))).faults
    assert "secret" in fault.message


async def test_a_helper_can_run_a_template(client, model):
    await client.save_template("one", graph(node("n", "value", 1), output="${{ nodes.n.output }}"))
    helper = {
        "type": "agent",
        "params": {"tools": [{"template": "one", "rate": {"per_second": 9}}]},
    }
    model.script(Reply(calls=[("agent", {"prompt": "?"})]), Reply(calls=[("one", {})]), "1", "OK")
    run = await finish(client, graph(agent(helper)))
    assert (run.nodes["a/turn-0-call-0/turn-0-call-0"].output, run.usage.cost) == (1, 80)


async def test_a_helpers_secret_reaches_its_tool_and_no_model_or_reader(client, model):
    key = {"type": "echo", "params": {"size": "${{ length(secrets.KEY) }}"}}
    helper = {"type": "agent", "params": {"system": "${{ secrets.KEY }}", "tools": [key]}}
    model.script(Reply(calls=[("agent", {"prompt": "?"})]), Reply(calls=[("echo", {})]), "1", "OK")
    run = await finish(client, graph(agent(helper, prompt="${{ secrets.KEY }}")))
    assert run.nodes["a/turn-0-call-0/turn-0-call-0"].output == {"size": 12}
    shown = [await client.node(run.id, node_id) for node_id in run.nodes]
    assert shown[4].params == {"size": "***"}
    assert "s3cret" not in str([run, shown, [request.body for request in model.requests]])


def stored_bytes(server):
    """Of every row that the store has."""
    tables = server.query("select name from sqlite_master where type = 'table'")
    rows = (row for (table,) in tables for row in server.query(f"select * from {table}"))
    return sum(len(cell) for row in rows for cell in row if isinstance(cell, (str, bytes)))


async def growth_of(server, client, plan):
    before = stored_bytes(server)
    run = await client.run(plan)
    assert run.status == "completed", run.error
    return run, stored_bytes(server) - before


@pytest.mark.sqlite_only
async def test_a_loop_of_agents_stores_in_proportion_and_a_later_run_goes_on(server, client, model):
    def chat(rounds):
        talk = agent(messages="${{ previous.messages ?? [] }}", prompt="Part ${{ iteration }}?")
        return graph(talk | {"until": f"iteration == {rounds - 1}", "max_iterations": rounds})

    model.answer(lambda _: f"Reply {len(model.requests)}. " + "word " * 600)
    _, short = await growth_of(server, client, chat(10))
    model.requests.clear()
    run, long = await growth_of(server, client, chat(40))
    assert long < 5.5 * short
    messages = run.output["a"]["messages"]
    assert len(messages) < 16

    params = {"messages": "${{ input.messages }}", "prompt": "Part 40?"}
    await client.run(graph(node("next", "ai", params)), input={"messages": messages})
    asked = json.dumps(model.requests[-1].body)
    places = [asked.index(text) for n in range(40) for text in (f"Part {n}?", f"Reply {n + 1}.")]
    assert places == sorted(places)
    assert len(await read_messages(client, messages)) == 80


async def test_a_loop_of_model_calls_remembers_without_copying(client, model):
    model.answer(lambda _: "word " * 600)
    params = {"messages": "${{ previous.messages ?? [] }}", "prompt": "Part ${{ iteration }}?"}
    run = await client.run(graph(node("a", "ai", params, until="iteration == 4")))
    asked = [each["content"] for each in model.requests[-1].body["messages"][::2]]
    assert asked == [f"Part {n}?" for n in range(5)]
    messages = run.output["a"]["messages"]
    assert len(json.dumps(messages)) < 8000
    assert len(await read_messages(client, messages)) == 10


@pytest.mark.parametrize("kind", ["agent", "ai"])
@pytest.mark.parametrize("name", ["anthropic/scripted", "${{ input.model }}"])
async def test_a_helper_asks_the_model_of_the_agent_around_it(client, model, kind, name):
    model.script(Reply(calls=[(kind, {"prompt": "?"})]), "Inner", "Outer")
    await client.run(graph(agent(kind, model=name)), input={"model": "anthropic/scripted"})
    assert [request.path for request in model.requests] == ["/v1/messages"] * 3


async def test_a_file_of_messages_is_checked_and_masked(client, model):
    async def asked_with(content):
        file = await client.upload(json.dumps(content).encode(), MEDIA_TYPE)
        return await run_node(client, "ai", {"messages": [file], "prompt": "${{ secrets.WORD }}?"})

    for bad in 7, [7], [{"role": "king"}]:
        assert (await asked_with(bad)).error.reason == "INVALID_PARAMS"
    model.script("Done.")
    await asked_with([{"role": "user", "content": "It is owls."}])
    assert "It is ***." in json.dumps(model.requests[0].body)
    model.script("Done.")
    made = {"id": "a", "name": "f", "arguments": {"q": "owls"}}
    await asked_with(
        [
            {"role": "user", "content": {"type": "image", "url": f"{model.url}/owls.png"}},
            {"role": "assistant", "tool_calls": [made]},
            {"role": "tool", "tool_call_id": "a", "content": {"found": ["owls"]}},
        ]
    )
    sent = json.dumps(model.requests[0].body)
    assert ("owls" in sent, sent.count("***")) == (False, 4)


async def test_a_file_of_messages_names_the_images_in_it_so_that_they_are_kept(client, model):
    picture = await client.upload(LARGE_PNG, "image/png")
    model.script("word " * 1000, "More.")
    first = agent(prompt=["Look.", picture]) | {"id": "first"}
    run = await client.run(graph(first, agent(messages="${{ nodes.first.output.messages }}")))
    archive, *own = run.output["a"]["messages"]
    assert [file["$blob"] for file in archive["files"]] == [picture["$blob"]]
    assert [each["content"] for each in own] == ["Go.", "More."]


@pytest.mark.sqlite_only
async def test_one_agent_stores_in_proportion_to_its_turns(server, client, model):
    sizes = []
    for turns in 5, 20:
        model.script(*(Reply(calls=[("big", {"size": 5000 + n})]) for n in range(turns)), "Done.")
        sizes.append((await growth_of(server, client, graph(agent("big", max_turns=99))))[1])
    assert sizes[1] < 4.5 * sizes[0]


async def test_the_schema_of_graphs_is_a_tools_schema_and_an_answers(client, model):
    schema, plan = json.loads(GRAPH_SCHEMA.read_bytes()), graph(node("n", "noop"))
    assert schema["type"] == "object"
    assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "not"}
    assert all(re.fullmatch(r"[\w.-]{1,64}", name) for name in schema["properties"])
    literal = {"$literal": schema}
    for provider in "openai", "anthropic":
        model.script(Reply(calls=[("echo", plan), ("echo", {"nodes": []})]), plan)
        tool = {"type": "echo", "parameters": literal}
        run = await client.run(graph(agent(tool, schema=literal, model=f"{provider}/scripted")))
        taken, refused = results(run)
        assert json.loads(taken) == run.output["a"]["json"] == plan
        assert "arguments.nodes" in refused


@pytest.mark.parametrize("last_cursor", [None, ""])
async def test_an_empty_cursor_is_followed_once(client, remote, last_cursor):
    remote.last_cursor = last_cursor
    listed = await output_of(client, "mcp", {"server": "far"})
    assert [tool["name"] for tool in listed["tools"]] == [tool.name for tool in TOOLS]


async def test_a_result_that_misses_its_schema_is_kept_and_not_made_again(client, remote):
    remote.calls.clear()
    paid = await run_node(client, "mcp", call("pay"), retry=2)
    assert (paid.output["text"], remote.calls["pay"]) == ("pay is done", 1)
    assert "no structured content" in paid.metadata["schema_mismatch"]


@pytest.mark.parametrize(("name", "refusals"), [("unopened", 2), ("far", 1)])
async def test_a_refused_key_is_not_tried_again(client, remote, name, refusals):
    await output_of(client, "mcp", call("pay"))
    remote.refusals += [(401, {})] * refusals
    refused = await run_node(client, "mcp", call("pay", name), retry=2)
    assert (refused.attempts, "HTTP 401" in refused.error.message) == (1, True)


async def test_a_busy_server_is_left_alone_for_as_long_as_it_asks(client, remote):
    remote.refusals.append((429, {"retry-after": "0.4"}))
    paid = await run_node(client, "mcp", call("pay"), retry={"count": 1, "delay": "1ms"})
    assert (paid.status, paid.attempts) == ("completed", 2)
    assert (paid.ended_at - paid.started_at).total_seconds() >= 0.4


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_all_that_a_result_holds_reaches_the_model(client, model, provider):
    model.script(Reply(calls=[("everything", {})]), "Done.")
    tool = {"mcp": "far", "only": ["everything"]}
    run = await client.run(graph(agent(tool, model=f"{provider}/scripted")))
    ((text, *files),) = results(run)
    for words in "A report.", "file:///raw.csv", "A note.", "doc:1", '{"rows":3}':
        assert words in text["text"]
    assert [file["media_type"] for file in files] == ["image/png", "audio/wav", "application/pdf"]
    assert files[0]["size"] == len(LARGE_PNG)
    for data in LARGE_PNG, b"%PDF-1.4":
        assert base64.b64encode(data).decode() in json.dumps(model.requests[1].body)


async def test_more_tools_than_a_provider_takes_are_all_within_reach(client, model):
    far = {"name": "tool_134", "arguments": {"amount": 5}}
    first = [("describe_tools", {}), ("describe_tools", {"names": ["tool_134"]})]
    model.script(Reply(calls=[*first, ("look_up", {"id": "7"}), ("call_tool", far)]), "Done.")
    guarded = {"mcp": "far", "approval": "arguments.amount ?? 0 > 0"}
    run = await client.run(graph(agent(guarded)))
    assert len(model.requests[0].body["tools"]) == 128
    (question,) = [each async for each in client.approvals(run.id)]
    assert question.context == {"tool": "tool_134", "arguments": {"amount": 5}}
    with pytest.raises(dagwire.DagwireError, match="multiple of 5"):
        await client.approve(run.id, question.node_id, data={"amount": 7})
    await client.approve(run.id, question.node_id)
    listed, described, *done = results(await client.wait(run.id))
    assert len(json.loads(listed)) == 12
    assert "multipleOf" in described
    assert done == ["look.up is done", "tool_134 is done"]
