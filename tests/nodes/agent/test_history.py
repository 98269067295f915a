import base64
import json

import pytest

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import encode
from dagwire_server.core import commands
from dagwire_server.core.records import Stored
from dagwire_server.nodes.agent.history import History
from dagwire_server.nodes.agent.results import _mcp_text
from dagwire_server.nodes.agent.toolbox import Tool, Toolbox
from dagwire_server.nodes.ai.schemas import SETTINGS
from tests.core.driver import Driver, work
from tests.nodes.agent.driver import agent, calling, output, reply, sent, told

PICTURE = {"$blob": "a" * 32, "size": 9, "media_type": "image/png"}
INLINE = {"type": "image", "media_type": "image/png", "data": base64.b64encode(b"png").decode()}


def test_replies_go_back_whole_across_a_crash_and_into_the_output():
    run, signed = Driver.of(agent("work", messages=[{"role": "user", "content": "Hi."}])), {"s": 1}
    reply(run, "a/turn-0", ("work", {}), text="Wait.", reply=signed)
    run.finish("a/turn-0-call-0", "ok")
    run.restart()
    run.wait(1)
    messages = sent(run, "a/turn-1")["messages"]
    assert [each["content"] for each in messages] == ["Hi.", "Go.", "Wait.", "ok"]
    assert messages[2]["reply"] == signed
    reply(run, "a/turn-1", text="Done.", reply={"s": 2})
    last = {"role": "assistant", "content": "Done.", "reply": {"s": 2}}
    assert output(run) == {"text": "Done.", "turns": 2, "messages": [*messages, last]}


def test_every_setting_reaches_each_turn_but_only_the_first_must_call():
    settings = {"model": "m", "system": "s", "schema": {}, "repairs": 1, "max_tokens": 9}
    settings |= {"temperature": 1, "stop": ["x"], "effort": "low", "prompt_cache": False}
    assert SETTINGS.keys() == {*settings, "tool_choice"}
    run = Driver.of(agent("work", **settings, tool_choice="required"))
    assert sent(run, "a/turn-0")["tool_choice"] == "required"
    reply(run, "a/turn-0", ("absent", {}))
    assert settings.items() <= sent(run, "a/turn-1").items()
    assert "tool_choice" not in sent(run, "a/turn-1")


@pytest.mark.parametrize(
    ("result", "attached"),
    [
        (PICTURE, [PICTURE]),
        ({"body": PICTURE, "again": [PICTURE]}, [PICTURE]),
        (["A chart.", INLINE], [INLINE]),
        (INLINE | {"data": "not base64"}, []),
        ({"type": "image", "url": "https://example.com/a.png"}, []),
        (PICTURE | {"size": 2**30}, []),
        ({"$blob": 7}, []),
    ],
)
def test_the_files_in_a_result_are_attached_to_it(result, attached):
    run = calling({"type": "work"}, {})
    run.finish("a/turn-0-call-0", result)
    (content,) = told(run, "a/turn-1")
    if attached:
        assert content[1:] == attached
        assert INLINE["data"] not in content[0]["text"]
    else:
        assert content == encode(result).decode()


def test_the_conversation_of_an_agent_inside_a_result_is_left_out():
    run = calling({"type": "work"}, {})
    run.finish("a/turn-0-call-0", {"b": {"text": "Yes.", "turns": 1, "messages": [PICTURE]}})
    assert told(run, "a/turn-1") == ['{"b":{"text":"Yes.","turns":1}}']


def test_the_oldest_results_go_before_a_conversation_outgrows_a_value():
    history, marks = History(Limits(value_bytes=20_000)), []
    for number in range(100):
        history.add_result(str(number), "x" * 1000, False)
        marks.append(history.mark())
    messages = history.messages(history.mark())
    assert (len(messages), messages[-1]["content"]) == (100, "x" * 1000)
    assert len(encode(messages)) < 25_000
    assert history.messages(marks[0])[0]["content"] == "x" * 1000


def test_no_tool_is_lost_to_a_collision_of_names():
    names = ["a.b", "a/b", "a b", "s_a_b_2", "x" * 70, "x" * 71, "x" * 72, ""]
    toolbox = Toolbox([(Tool(0, {}, "", {}, name), (name, f"s_{name}")) for name in names])
    offered = [tool["name"] for tool in toolbox.offer]
    assert all(0 < len(name) <= 64 for name in offered)
    reached = {n: toolbox.resolve({"name": n, "arguments": {}})[1].mcp_name for n in offered}
    assert sorted(reached.values()) == sorted(names)
    assert reached["s_a_b_2"] == "s_a_b_2"


@pytest.mark.parametrize(
    ("texts", "structured", "added"),
    [
        (['{"n": 1}'], {"n": 1}, []),
        (["7"], {"result": "7"}, []),
        (["a", "b"], {"result": ["a", "b"]}, []),
        (["Found one."], {"n": 1}, ['{"n":1}']),
        ([], {"n": 1}, ['{"n":1}']),
    ],
)
def test_structured_content_is_told_once(texts, structured, added):
    blocks = [{"type": "text", "text": text} for text in texts]
    result = {"text": "\n".join(texts or added), "content": blocks, "json": structured}
    assert _mcp_text(blocks, result, []) == "\n".join(texts + added)


class Forgetful(Driver):
    """Drops every large value after each command, and loads those that are then missed."""

    def __init__(self, plan):
        self.store = {}
        super().__init__(plan)

    def send(self, command):
        super().send(command)
        while self.machine.loads:
            wanted = self.machine.loads.begin()
            super().send(commands.Loaded({v.value_id: self.store[v.value_id] for v in wanted}))
        for node in self.state.nodes.values():
            if isinstance(stored := node.output, Stored) and stored.value_id not in self.store:
                self.store[stored.value_id] = self.values[stored]
                self.values.saved([stored.value_id])
        self.values.trim(0)


def test_an_agent_waits_for_the_large_values_that_have_left_memory():
    run = Forgetful.of(work("text"), agent("work", prompt="${{ nodes.text.output }}"))
    run.finish("text", "p" * 300_000)
    reply(run, "a/turn-0", ("work", {}), ("work", {}))
    for index, letter in enumerate("xy"):
        run.finish(f"a/turn-0-call-{index}", letter * 300_000)
    reply(run, "a/turn-1", text="Done.")
    messages = json.loads(run.store[run.state.nodes["a"].output.value_id])["messages"]
    assert [each["content"][:1] for each in messages] == ["p", "", "x", "y", "D"]
