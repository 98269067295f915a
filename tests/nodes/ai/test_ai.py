import time

import pytest

from tests.nodes.graphs import fault_of, output_of, run_node, single
from tests.scripted_model import Error, Events, Reply

RISK = {"type": "object", "properties": {"risk": {"enum": ["low", "high"]}}, "required": ["risk"]}
SEARCH = {"name": "search", "description": "Find pages.", "parameters": {"type": "object"}}
HISTORY = [
    {"role": "user", "content": "Owls?"},
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [
            {"id": "a", "name": "search", "arguments": {"q": "owls"}},
            {"id": "b", "name": "search", "arguments": "{oops"},
        ],
    },
    {"role": "tool", "tool_call_id": "a", "content": "Birds.", "is_error": False},
    {"role": "tool", "tool_call_id": "b", "content": "bad JSON", "is_error": True},
]


@pytest.fixture(params=["openai", "anthropic"])
def hello(request):
    """The params of a node, for each wire format."""
    return {"model": f"{request.param}/scripted", "prompt": "Hello"}


async def test_a_reply_streams_and_is_priced(client, model, hello):
    model.script("Good day to you")
    run = await client.run(single("ai", hello))
    usage = {"input_tokens": 10, "output_tokens": 5, "cost": 20}
    assert run.output["n"] == {"text": "Good day to you", "tool_calls": [], "usage": usage}
    chunks = [event async for event in client.watch(run.id) if event.kind == "node_output"]
    assert "".join(chunk.text for chunk in chunks) == "Good day to you"
    assert {chunk.channel for chunk in chunks} == {"text"}


async def test_cached_tokens_count_as_input_at_their_own_price(client, model, hello):
    model.script(Reply("Hi", input_tokens=100, cached_tokens=90, output_tokens=1))
    usage = (await output_of(client, "ai", hello))["usage"]
    assert usage == {"input_tokens": 100, "output_tokens": 1, "cost": pytest.approx(10 + 9 + 2)}


@pytest.mark.parametrize("text", ['{"risk": "low"}', 'Here:\n```json\n{"risk": "low"}\n```'])
async def test_json_that_fits_the_schema_is_given_parsed(client, model, hello, text):
    model.script(text)
    assert (await output_of(client, "ai", {**hello, "schema": RISK}))["json"] == {"risk": "low"}


async def test_a_misfit_goes_back_to_the_model_and_every_call_is_counted(client, model, hello):
    model.script("It is low.", {"risk": "mild"}, {"risk": "low"})
    output = await output_of(client, "ai", {**hello, "schema": RISK})
    assert (output["json"], output["usage"]["cost"]) == ({"risk": "low"}, 60)
    assert "not valid JSON" in str(model.requests[1].last)
    assert "$.risk" in str(model.requests[2].last)


async def test_repairs_are_bounded(client, model, hello):
    model.answer(lambda _: {"risk": "mild"})
    node = await run_node(client, "ai", {**hello, "schema": RISK, "repairs": 1})
    assert (node.error.reason, len(model.requests)) == ("INVALID_OUTPUT", 2)
    assert node.output["text"] == '{"risk": "mild"}'
    assert "json" not in node.output


async def test_a_provider_that_refuses_to_enforce_a_schema_is_only_told_it(client, model, hello):
    model.script(Error(400), {"risk": "low"})
    await output_of(client, "ai", {**hello, "schema": {**RISK, "additionalProperties": False}})
    native = [{"response_format", "output_config"} & each.body.keys() for each in model.requests]
    assert [bool(fields) for fields in native] == [True, False]
    assert "JSON Schema" in str(model.requests[1].body)


async def test_tool_calls_get_unique_ids_and_keep_bad_arguments(client, model, hello):
    calls = [("search", {"q": "barn owls"}, "x"), ("search", "{oops", "x"), ("search", "", "a")]
    model.script(Reply("Looking.", calls))
    params = {"model": hello["model"], "messages": HISTORY, "tools": [SEARCH], "schema": RISK}
    output = await output_of(client, "ai", params)
    assert [call["arguments"] for call in output["tool_calls"]] == [{"q": "barn owls"}, "{oops", {}]
    assert len({call["id"] for call in output["tool_calls"]} - {"a", "b"}) == 3
    assert "json" not in output


async def test_calls_that_share_an_index_stay_apart(client, model):
    calls = [
        {"index": 0, "id": word, "function": {"name": "search", "arguments": f'{{"q": "{word}"}}'}}
        for word in ("owls", "bats")
    ]
    model.script(Events([{"choices": [{"delta": {"tool_calls": calls}, "finish_reason": "stop"}]}]))
    output = await output_of(client, "ai", {"prompt": "Go", "tools": [SEARCH]})
    assert [call["arguments"]["q"] for call in output["tool_calls"]] == ["owls", "bats"]


async def test_a_conversation_is_written_as_openai_wants_it(client, model):
    model.script("Done")
    params = {"messages": HISTORY, "system": "Be brief.", "temperature": 0, "max_tokens": 9}
    await output_of(client, "ai", {**params, "tools": [SEARCH]})
    body = model.requests[0].body
    system, _, assistant, *results = body["messages"]
    assert system == {"role": "system", "content": "Be brief."}
    arguments = [call["function"]["arguments"] for call in assistant["tool_calls"]]
    assert arguments == ['{"q":"owls"}', '{"INVALID_JSON":"{oops"}']
    assert [each["content"] for each in results] == ["Birds.", "Error: bad JSON"]
    assert (body["model"], body["temperature"], body["max_tokens"]) == ("scripted", 0, 9)
    assert body["tools"][0]["function"]["name"] == "search"


async def test_a_conversation_is_written_as_anthropic_wants_it(client, model):
    model.script("Done")
    params = {"messages": HISTORY, "system": "Be brief.", "tools": [SEARCH], "tool_choice": "none"}
    await output_of(client, "ai", {**params, "model": "anthropic/scripted"})
    body = model.requests[0].body
    _, assistant, results = body["messages"]
    inputs = [block["input"] for block in assistant["content"]]
    assert inputs == [{"q": "owls"}, {"INVALID_JSON": "{oops"}]
    errors = [(block["tool_use_id"], block["is_error"]) for block in results["content"]]
    assert errors == [("a", False), ("b", True)]
    assert (body["system"][0]["text"], body["tool_choice"]) == ("Be brief.", {"type": "none"})
    assert body["tools"][0]["input_schema"]["type"] == "object"


@pytest.mark.parametrize(
    ("ending", "reason", "attempts"),
    [
        ("length", "TRUNCATED", 1),
        ("refusal", "REFUSED", 1),
        ("hang up", "FAILED", 2),
        ("overloaded", "FAILED", 2),
    ],
)
async def test_an_unfinished_reply_fails_and_leaves_its_text_but_no_calls(
    client, model, hello, ending, reason, attempts
):
    model.answer(lambda _: Reply("I was about to", [("search", {})], ending))
    node = await run_node(client, "ai", hello, retry={"count": 1, "delay": "1ms"})
    assert (node.error.reason, node.attempts) == (reason, attempts)
    assert (node.output["text"], node.output["tool_calls"]) == ("I was about to", [])
    assert node.output["usage"]["cost"] > 0


async def test_a_call_that_times_out_keeps_its_text_and_is_charged_by_estimate(client, model):
    model.script("Warm", Reply("word " * 40, ending="stall"))
    await output_of(client, "ai", {"prompt": "The first call imports the SDK"})
    node = await run_node(client, "ai", {"prompt": "Hello"}, timeout="500ms")
    assert (node.error.reason, node.output["text"]) == ("TIMEOUT", "word " * 40)
    assert node.output["usage"]["output_tokens"] == 50
    assert node.metadata["usage_estimated"]


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (Error(429), 2),
        (Error(529), 2),
        (Error(400), 1),
        (Error(401), 1),
        (Error(429, code="insufficient_quota"), 1),
        (Error(429, retry_after=86_400), 1),
        (Error(307, headers={"location": "/elsewhere"}), 1),
    ],
)
async def test_only_errors_that_may_improve_are_retried_and_only_by_the_engine(
    client, model, hello, error, attempts
):
    model.answer(lambda _: error)
    node = await run_node(client, "ai", hello, retry={"count": 1, "delay": "1ms"})
    assert node.attempts == len(model.requests) == attempts
    assert f"HTTP {error.status}: scripted failure" in node.error.message


async def test_a_retry_waits_as_long_as_the_provider_asks(client, model):
    steps, times = [Error(429, retry_after=0.4), "Hi"], []
    model.answer(lambda _: times.append(time.monotonic()) or steps.pop(0))
    await output_of(client, "ai", {"prompt": "Hello"}, retry={"count": 1, "delay": "1ms"})
    assert times[1] - times[0] >= 0.39


async def test_what_a_failed_call_used_counts_against_the_budget(client, model):
    model.answer(lambda _: Reply("Too long", ending="length"))
    first = {"id": "a", "type": "ai", "params": {"prompt": "Hello"}, "allow_failure": True}
    second = {**first, "id": "b", "depends_on": "a"}
    await client.run({"budget": {"tokens": 12}, "nodes": [first, second]})
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"prompt": "Hi", "model": "acme/big"}, "--services"),
        ({"prompt": "Hi", "model": "keyless/big"}, "is not listed"),
        ({"prompt": "Hi", "model": "gateway"}, "has no default model"),
        ({"prompt": "Hi", "base_url": "http://127.0.0.1"}, "base_url"),
        ({"prompt": "Hi", "schema": {"type": "word"}}, "invalid schema"),
        ({"messages": []}, "nothing to ask"),
        ({"prompt": "Hi", "tools": [SEARCH, SEARCH]}, "two tools"),
        ({"messages": [{"role": "tool", "content": "4"}]}, "tool_call_id"),
        ({"prompt": ""}, "empty"),
    ],
)
async def test_what_cannot_work_is_refused_at_submit(client, params, words):
    assert words in (await fault_of(client, "ai", params)).message
