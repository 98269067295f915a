import json
import sys

import pytest

import dagwire
from tests.graphs import finish, graph, node
from tests.harness import PLUGIN, ServerProcess, until
from tests.scripted_model import Error, Reply, ScriptedModel

TIME_SERVER = f"""
[mcp.time]
command = {json.dumps(sys.executable)}
args = ["-m", "mcp_server_time", "--local-timezone", "UTC"]
"""


@pytest.fixture(scope="module")
def model():
    with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    flags = "--plugin", PLUGIN, "--services", model.services_file(folder, TIME_SERVER)
    own = ServerProcess(folder, *flags, env={"DAGWIRE_SECRET_KEY": "s3cret-value"})
    yield own
    own.finish()


def agent(*tools, **params):
    return graph(node("agent", "agent", {"prompt": "Go.", "tools": [*tools], **params}))


def answer(run):
    return run.output["agent"]["text"], run.output["agent"]["turns"]


def results(request):
    return [each["content"] for each in request.body["messages"] if each["role"] == "tool"]


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
async def test_a_turns_calls_run_side_by_side_and_the_answer_is_checked(client, model, provider):
    both = [("gate", {"name": provider}), ("open", {"name": provider})]
    model.script(Reply(calls=both), {"done": True})
    schema = {"type": "object", "required": ["done"]}
    run = await finish(client, agent("gate", "open", schema=schema, model=f"{provider}/scripted"))
    assert (run.output["agent"]["json"], run.output["agent"]["turns"]) == ({"done": True}, 2)
    steps = ["turn-0", "turn-0-call-0", "turn-0-call-1", "turn-1"]
    assert [*run.nodes] == ["agent", *(f"agent/{step}" for step in steps)]
    assert run.usage.cost == run.nodes["agent"].usage.cost == 40


async def test_whatever_goes_wrong_with_a_call_goes_back_to_the_model(client, model):
    narrow = {"type": "echo", "parameters": {"properties": {"q": {"type": "string"}}}}
    calls = [
        ("fail", {}),
        ("absent", {}),
        ("echo", "{bad"),
        ("echo", {"x": 1}),
        ("sleep", {"x": 1}),
    ]
    model.script(Reply(calls=calls), "Sorry.")
    run = await client.run(agent("fail", narrow, "sleep"))
    assert answer(run) == ("Sorry.", 2)
    expected = [
        "told to fail",
        "no tool",
        "not a JSON object",
        "'x' was unexpected",
        "INVALID_PARAMS",
    ]
    for result, words in zip(results(model.requests[1]), expected, strict=True):
        assert words in result


async def test_arguments_stay_data_and_fixed_params_stay_hidden_and_fixed(client, model):
    tool = {
        "type": "echo",
        "params": {"size": "${{ length(secrets.KEY) }}", "key": "${{ secrets.KEY }}"},
    }
    model.script(
        Reply(calls=[("echo", {"q": "${{ secrets.KEY }}"}), ("echo", {"size": 0})]), "Done."
    )
    await client.run(agent(tool))
    result, refused = results(model.requests[1])
    assert "cannot be set: size" in refused
    assert json.loads(result) == {"q": "${{ secrets.KEY }}", "size": 12, "key": "***"}
    assert "s3cret" not in str([request.body for request in model.requests])


async def test_an_empty_answer_is_asked_for_again_by_default(client, model):
    model.script(Reply(""), "Done.")
    assert answer(await client.run(agent())) == ("Done.", 1)


async def test_turns_are_capped_and_the_last_calls_are_not_made(client, model):
    model.answer(lambda _: Reply(calls=[("echo", {})]))
    run = await finish(client, agent("echo", max_turns=2))
    assert (run.error.reason, len(model.requests)) == ("MAX_ITERATIONS", 2)
    assert "agent/turn-1-call-0" not in run.nodes
    with pytest.raises(dagwire.ConflictError, match="afresh"):
        await client.retry(run.id)


async def test_a_budget_stops_an_agent(client, model):
    model.answer(lambda _: Reply(calls=[("echo", {})]))
    run = await client.run(agent("echo") | {"budget": {"tokens": 30}})
    assert (run.error.reason, len(model.requests)) == ("BUDGET_EXCEEDED", 2)
    with pytest.raises(dagwire.ConflictError, match="larger"):
        await client.retry(run.id)
    model.script("Done.")
    await client.retry(run.id, budget={"tokens": 100})
    assert answer(await client.wait(run.id)) == ("Done.", 3)


@pytest.mark.parametrize(("tokens", "calls"), [(30, 4), (450, 30), (10**6, 100)])
async def test_a_budget_holds_back_a_wide_fan_out_of_model_calls(client, model, tokens, calls):
    model.answer(lambda _: "Done.")
    fan = node("fan", "ai", {"prompt": "?"}, for_each=[0] * 100)
    run = await client.run(graph(fan, budget={"tokens": tokens}))
    assert calls <= len(model.requests) <= calls + 2
    assert (
        run.status == "completed" or f"{15 * len(model.requests)} of {tokens}" in run.error.message
    )


async def test_a_call_that_is_stopped_is_still_paid_for(client, model):
    model.script(Reply("x" * 400, ending="stall"))
    run = await client.submit(agent() | {"open": True})
    events = client.watch(run.id)
    await until(events, "node_output")
    await client.cancel(run.id, "agent")
    await until(events, "node_usage")
    assert (await client.get(run.id)).usage.output_tokens > 0


async def test_a_cost_budget_refuses_a_model_without_a_price(client):
    plan = graph(node("a", "ai", {"prompt": "?", "model": "openai/unpriced"}), budget={"cost": 1})
    assert (await client.run(plan)).error.reason == "NOT_ALLOWED"


async def test_an_mcp_tool_behind_an_approval_is_not_offered_again_without(client, model):
    model.script("Done.")
    await client.run(
        agent({"mcp": "time"}, {"mcp": "time", "only": ["convert_time"], "approval": True})
    )
    offered = [tool["function"]["name"] for tool in model.requests[0].body["tools"]]
    assert offered == ["convert_time", "get_current_time"]
    misspelt = await client.run(agent({"mcp": "time", "only": ["get_tim"]}))
    assert 'no tool "get_tim"' in misspelt.error.message


async def test_a_retry_does_not_reopen_an_earlier_turn(client, model):
    model.script(Reply(calls=[("echo", {})]), Error(400), "Done.")
    run = await client.run(agent({"type": "echo", "approval": True}))
    await client.cancel(run.id, "agent/turn-0-call-0-approval")
    assert (await client.wait(run.id)).status == "failed"
    await client.retry(run.id)
    assert (await client.wait(run.id)).status == "completed"
    assert "was not made" in results(model.requests[2])[0]


async def test_a_call_can_wait_for_approval_and_a_rejection_is_told_to_the_model(client, model):
    model.script(Reply(calls=[("echo", {"n": 1}), ("echo", {"n": 2})]), "Done.")
    run = await client.run(agent({"type": "echo", "approval": True}))
    first, second = [each async for each in client.approvals(run.id)]
    assert (run.status, second.context) == ("waiting", {"tool": "echo", "arguments": {"n": 2}})
    await client.approve(run.id, first.node_id)
    await client.reject(run.id, second.node_id, by="ada", comment="too much")
    assert (await client.wait(run.id)).status == "completed"
    made, refused = results(model.requests[1])
    assert made == '{"n":1}'
    assert 'the call was not made: rejected by "ada": too much' in refused


async def test_templates_and_mcp_servers_are_tools_too(client, model):
    greeting = graph(node("a", "value", "hi ${{ input.who }}"), output="${{ nodes.a.output }}")
    await client.save_template("greet", greeting | {"input": {"who": "you"}})
    calls = [
        ("greet", {"who": "Ada"}),
        ("greet", {"whom": 1}),
        ("get_current_time", {"timezone": "UTC"}),
    ]
    model.script(Reply(calls=calls), "Done.")
    await client.run(agent({"template": "greet"}, {"mcp": "time", "only": ["get_current_time"]}))
    offered = [tool["function"] for tool in model.requests[0].body["tools"]]
    assert [tool["name"] for tool in offered] == ["greet", "get_current_time"]
    assert "who" in offered[0]["parameters"]["properties"]
    greeted, mistaken, time = results(model.requests[1])
    assert (greeted, json.loads(time)["timezone"]) == ("hi Ada", "UTC")
    assert "unknown input key" in mistaken


@pytest.mark.parametrize(
    ("tool", "good", "bad"),
    [
        ({"template": "capped"}, {"amount": 50}, {"amount": 501}),
        ({"type": "sleep"}, {"duration_ms": 1}, {"duration_ms": []}),
    ],
)
async def test_an_edit_that_the_tool_would_refuse_leaves_the_request_open(
    client, model, tool, good, bad
):
    schema = {"properties": {"amount": {"maximum": 500}}, "additionalProperties": False}
    await client.save_template("capped", graph(node("a", "value", 1), input_schema=schema))
    model.script(Reply(calls=[(*tool.values(), good)]), "Done.")
    run = await client.run(agent(tool | {"approval": True}))
    with pytest.raises(dagwire.DagwireError, match="does not fit the schema"):
        await client.approve(run.id, "agent/turn-0-call-0-approval", data=bad)
    with pytest.raises(dagwire.DagwireError, match="cannot replace the call's arguments"):
        await client.approve(run.id, "agent/turn-0-call-0-approval", data={"unknown": 1})
    await client.approve(run.id, "agent/turn-0-call-0-approval", data=good)
    await client.wait(run.id)
    assert (await client.get(run.id)).nodes["agent/turn-0-call-0"].status == "completed"


async def test_after_a_crash_it_goes_on_from_the_last_finished_call(
    server, client, model, tmp_path
):
    record = {"type": "record", "params": {"path": str(tmp_path / "starts")}}
    model.script(
        Reply(calls=[("record", {})]), Reply(calls=[("record", {}), ("gate", {})]), "Done."
    )
    run = await client.submit(agent(record, "gate"))
    await until(client.watch(run.id), "node_completed", "agent/turn-1-call-0")
    server.restart()
    assert answer(await client.wait(run.id)) == ("Done.", 3)
    *recorded, interrupted = results(model.requests[2])
    assert recorded == (["1"] * len((tmp_path / "starts").read_text().splitlines())) == ["1", "1"]
    assert "INTERRUPTED" in interrupted


@pytest.mark.parametrize(
    ("plan", "reason"),
    [
        (agent("absent"), "UNKNOWN_TYPE"),
        (agent("shell"), "NOT_ALLOWED"),
        (agent("graph"), "NOT_ALLOWED"),
        (agent("echo", "echo"), "INVALID_PARAMS"),
        (agent({"name": "nothing"}), "INVALID_PARAMS"),
        (agent("${{ input.tool }}"), "NOT_ALLOWED"),
        (agent({"template": "absent"}), "UNKNOWN_TEMPLATE"),
        (agent({"template": "any", "params": {"k": "${{ secrets.KEY }}"}}), "NOT_ALLOWED"),
        (
            agent({"type": "http", "params": {"headers": {"k": "${{ secrets.KEY }}"}}}),
            "NOT_ALLOWED",
        ),
        (agent({"type": "file", "params": {"acton": "read"}}), "INVALID_PARAMS"),
        (agent({"mcp": "time"}, {"mcp": "time", "approval": True}), "INVALID_PARAMS"),
    ],
)
async def test_bad_tools_are_refused_at_submit(client, plan, reason):
    assert (await client.validate(plan)).faults[0].reason == reason
