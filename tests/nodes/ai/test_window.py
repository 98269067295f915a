import json
from itertools import pairwise

import pytest

from dagwire_server.nodes.ai.conversation import question_of
from dagwire_server.nodes.ai.window import fit
from tests.graphs import events_of, finish, graph, node
from tests.nodes.graphs import run_node
from tests.scripted_model import Error, Reply

WINDOW = 4000
REFUSALS = {
    "OpenAI": "This model's maximum context length is {window} tokens. You sent {count} tokens.",
    "Anthropic": "prompt is too long: {count} tokens > {window} maximum",
    "llama.cpp": "the request exceeds the available context size, try increasing it",
}


def conversation(turns, result, arguments=""):
    messages = [{"role": "user", "content": "The task"}]
    for turn in map(str, range(turns)):
        call = {"id": turn, "name": "f", "arguments": {"text": arguments}}
        messages += [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": turn, "content": result},
        ]
    return messages


def fitted(messages, room=WINDOW):
    return fit(question_of({"messages": messages}), room)


def test_old_results_go_first_and_the_start_seldom_changes():
    turns = [fitted(conversation(count, "x" * 2000), 10_000) for count in range(1, 50)]
    assert all(each.tokens <= 10_000 for each in turns)
    assert all(each.messages[-1]["content"] == ["x" * 2000] for each in turns)
    changes = [old.messages != new.messages[:-2] for old, new in pairwise(turns)]
    assert 0 < sum(changes) <= 5


@pytest.mark.parametrize(
    "messages",
    [conversation(1, "é\n" * 50_000), conversation(500, "x"), conversation(9, "x", "y" * 4000)],
    ids=["one result", "many turns", "long arguments"],
)
def test_whatever_grows_is_made_to_fit_and_calls_keep_their_results(messages):
    result = fitted(messages)
    assert WINDOW / 3 < result.tokens <= WINDOW
    assert result.messages[0]["content"] == ["The task"]
    calls, results = result.messages[1::2], result.messages[2::2]
    assert [each["tool_calls"][0]["id"] for each in calls] == [r["tool_call_id"] for r in results]


@pytest.mark.parametrize("calls", [0, 2])
def test_a_chat_loses_its_oldest_exchanges_and_keeps_what_was_asked_last(calls):
    messages = [{"role": "user", "content": "First"}]
    for number in range(30):
        messages += [
            {"role": "assistant", "content": "a" * 4000},
            {"role": "user", "content": f"Question {number}"},
        ]
    messages += conversation(calls, "x")[1:]
    result = fitted(messages, 8000)
    assert 4000 < result.tokens <= 8000
    whole = question_of({"messages": messages}).messages
    assert result.messages == [whole[0], *whole[1 + result.left_out :]]
    assert result.messages[1]["role"] == "assistant"
    assert result.describe().startswith(f"left out {result.left_out} old messages to fit")


def test_a_large_document_is_given_its_chance():
    scan = {"$blob": "a", "size": 10_000_000, "media_type": "application/pdf"}
    assert fitted(conversation(1, scan), 100_000).messages[-1]["content"] == [scan]


@pytest.mark.parametrize(
    ("name", "refusal"), [("small/any", "OpenAI"), *(("openai/scripted", r) for r in REFUSALS)]
)
async def test_an_agent_keeps_within_a_window_that_is_known_or_not(client, model, name, refusal):
    turns, refused = [], []

    def answer(request):
        if (count := len(json.dumps(request.body)) // 4) > WINDOW:
            refused.append(count)
            return Error(400, REFUSALS[refusal].format(window=WINDOW, count=count))
        turns.append(count)
        return Reply(calls=[("read", {})]) if len(turns) < 10 else "Done"

    model.answer(answer)
    tool = {"type": "value", "name": "read", "params": {"page": "word " * 1000}}
    run = await finish(
        client, graph(node("a", "agent", {"model": name, "prompt": refusal, "tools": [tool]}))
    )
    assert run.nodes["a"].output["text"] == "Done"
    assert len(refused) == (name != "small/any")
    news = [e.message for e in await events_of(client, run.id) if e.kind == "node_progress"]
    assert news and all("shortened" in message for message in news)


@pytest.mark.parametrize(("shorten", "reason"), [(True, "TRUNCATED"), (False, "FAILED")])
async def test_what_cannot_be_shortened_is_not_tried_again(client, model, shorten, reason):
    model.answer(lambda _: Error(400, REFUSALS["llama.cpp"]))
    failed = await run_node(client, "ai", {"prompt": "Hello", "shorten": shorten}, retry=1)
    assert (failed.error.reason, len(model.requests)) == (reason, 1)
