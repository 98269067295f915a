import json

import pytest
from anthropic.types import TextBlock, ToolUseBlock
from openai.types.chat import ChatCompletionMessageFunctionToolCall
from openai.types.responses import ResponseFunctionToolCall, ResponseReasoningItem

import dagwire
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
    # The second turn reuses the first one's call id.
    for form in (calls, (each.model_dump() for each in calls)):
        assert await client.call_tools(run_id, form, {"say": "echo"}) == [answer]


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
