import asyncio
import json

import pytest
from anthropic.types import TextBlock, ToolUseBlock
from openai.types.chat import ChatCompletionMessageFunctionToolCall
from openai.types.responses import ResponseFunctionToolCall, ResponseReasoningItem

import dagwire
from tests.harness import until
from tests.sdk.graphs import OPEN

ARGUMENTS = {"text": "${{ secrets.KEY }}"}
TEXT = json.dumps(ARGUMENTS, separators=(",", ":"))
TURNS = {
    "chat": (
        [
            ChatCompletionMessageFunctionToolCall(
                id="c1", type="function", function={"name": "say", "arguments": TEXT}
            )
        ],
        {"role": "tool", "tool_call_id": "c1", "content": TEXT},
    ),
    "responses": (
        [
            ResponseReasoningItem(id="r1", type="reasoning", summary=[]),
            ResponseFunctionToolCall(
                id="item", call_id="c1", type="function_call", name="say", arguments=TEXT
            ),
        ],
        {"type": "function_call_output", "call_id": "c1", "output": TEXT},
    ),
    "anthropic": (
        [
            TextBlock(type="text", text="Let me see."),
            ToolUseBlock(id="c1", type="tool_use", name="say", input=ARGUMENTS),
        ],
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "c1", "content": TEXT, "is_error": False}
            ],
        },
    ),
}


def call(name, arguments=None, call_id="c"):
    return {"id": call_id, "name": name, "arguments": arguments}


@pytest.fixture
async def run_id(client):
    run = await client.submit(OPEN)
    yield run.id
    await client.close_run(run.id)


@pytest.mark.parametrize("provider", TURNS)
async def test_a_turn_is_answered_in_its_providers_form_and_never_expanded(
    client, run_id, provider
):
    calls, answer = TURNS[provider]
    # The second is the first one again.
    for form in (calls, (each.model_dump() for each in calls)):
        assert await client.call_tools(run_id, form, {"say": "echo"}) == [answer]


async def test_a_call_that_is_sent_again_runs_once_and_other_arguments_make_a_new_one(
    server, client, run_id, tmp_path
):
    log = tmp_path / "log"
    first = call("record", {"path": str(log), "seconds": 0})
    reordered = call("record", json.dumps({"seconds": 0, "path": str(log)}))
    other = call("record", {"path": str(log)})
    wrong = call("sleep", {"duration_ms": "soon"}, "d")
    answers = await client.call_tools(run_id, [first, wrong], ["record", "sleep"])
    async with server.client() as restarted:
        for turn in [first, wrong], [reordered, wrong]:
            assert await restarted.call_tools(run_id, turn, ["record", "sleep"]) == answers
        assert len(log.read_text().splitlines()) == 1
        await restarted.call_tools(run_id, [other], ["record"])
        await restarted.call_tools(run_id, [other, call("echo", {}, "e")], ["record", "echo"])
    assert len(log.read_text().splitlines()) == 2


async def test_a_call_that_is_sent_again_while_it_runs_is_waited_for(client, run_id):
    held, types = call("gate", {"name": run_id}), ["gate", "open"]
    first = asyncio.create_task(client.call_tools(run_id, [held], types))
    await until(client.watch(run_id), "node_started")
    again = await client.call_tools(run_id, [held, call("open", {"name": run_id}, "d")], types)
    assert again[:1] == await first
    assert (await client.get(run_id)).node_count == 2


async def test_a_prefix_keeps_turns_with_the_same_call_apart(client, run_id):
    for prefix in "t1-", "t2-", "t2-":
        await client.call_tools(run_id, [call("echo")], ["echo"], prefix=prefix)
    assert (await client.get(run_id)).node_count == 2


async def test_a_call_with_no_id_is_always_new(client, run_id):
    for _ in range(2):
        await client.call_tools(run_id, [call("echo", call_id="")], ["echo"])
    assert (await client.get(run_id)).node_count == 2


async def test_a_bad_call_is_answered_with_its_error_and_the_others_run(client, run_id):
    calls = [
        call("shell", {"command": "true"}),
        call("echo", '{"cut": "of'),
        call("echo", "[1]"),
        call("echo", {"n": float("nan")}),
        call("sleep", {"duration_ms": "soon"}),
        call("fail"),
        call("big", '{"size": 3}'),
    ]
    *bad, good = await client.call_tools(run_id, calls, {"echo", "sleep", "fail", "big"})
    errors = [json.loads(message["content"])["error"] for message in bad]
    assert [each["reason"] for each in errors] == ["NOT_ALLOWED", *["INVALID_PARAMS"] * 4, "FAILED"]
    assert "duration_ms" in errors[4]["message"]
    assert good["content"] == "xxx"


async def test_anthropic_is_told_which_results_are_errors(client, run_id):
    names = ["echo", "fail", "absent"]
    calls = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in names]
    added = await client.extend(run_id, dagwire.tool_nodes(calls, ["echo", "fail"]))
    (message,) = dagwire.tool_messages(calls, added.nodes)
    assert [block["is_error"] for block in message["content"]] == [False, True, True]


async def test_the_callers_own_mistake_is_raised_and_no_calls_need_no_answer(client, run_id):
    with pytest.raises(dagwire.InvalidGraphError, match="unknown task type"):
        await client.call_tools(run_id, [call("say")], {"say": "misspelt"})
    with pytest.raises(TypeError, match="expected tool calls"):
        await client.call_tools(run_id, {"role": "assistant"}, ["echo"])
    assert await client.call_tools(run_id, None, ["echo"]) == []


def test_ids_are_valid_and_unique():
    calls = [call("echo", call_id=each) for each in ("a/b", "a_b", "a_b-2", "", None, "x" * 999)]
    ids = [node["id"] for node in dagwire.tool_nodes(calls, ["echo"], prefix="t1-")]
    assert ids == ["t1-a_b", "t1-a_b-2", "t1-a_b-2-2", "t1-call", "t1-call-2", "t1-" + "x" * 100]


def test_one_name_allows_that_tool_and_no_part_of_it():
    nodes = dagwire.tool_nodes([call("echo"), call("e")], "echo")
    assert [node["type"] for node in nodes] == ["echo", "value"]


def test_a_type_that_grants_others_cannot_be_a_tool():
    with pytest.raises(ValueError, match="graph"):
        dagwire.tool_nodes([], {"plan": "graph"})
