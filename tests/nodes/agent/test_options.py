import json

import pytest

from dagwire_server.base.errors import InvalidRequestError
from dagwire_server.base.limits import Limits
from dagwire_server.nodes.agent.options import must_ask
from dagwire_server.nodes.agent.toolbox import Tool
from tests.core.driver import Driver
from tests.nodes.agent.driver import agent, calling, faults, sent, told

CALL = "a/turn-0-call-0"
ASK = f"{CALL}-approval"


def test_a_failed_call_is_retried_under_its_one_approval():
    run = calling({"type": "work", "retry": {"count": 1, "delay": "1s"}, "approval": True}, {})
    run.answer(ASK)
    run.finish(CALL, reason="FAILED")
    run.restart()
    run.wait(2)
    assert not run.asking
    run.finish(CALL, "paid")
    assert told(run, "a/turn-1") == ["paid"]


@pytest.mark.parametrize(
    ("arguments", "asks"),
    [({"amount": 100}, False), ({"amount": 101}, True), ({"amount": "1"}, True), ({}, True)],
)
def test_a_condition_asks_unless_it_is_false(arguments, asks):
    run = calling({"type": "work", "approval": "arguments.amount > 100"}, arguments)
    assert (run.asking, CALL in run.running) == ([ASK] * asks, not asks)
    run.restart()
    assert run.asking == [ASK] * asks


@pytest.mark.parametrize(
    ("condition", "harmless", "disguised"),
    [
        ("arguments.x == true", False, "true"),
        ("arguments.x == true", False, 1),
        ("arguments.x == 42", 41.5, "42"),
        ("!(arguments.x != '42')", "41", 42),
        ("arguments.x in [1, 2]", 3, "1"),
        ("arguments.x contains 1", [2], [2, "1"]),
        ("arguments.x == [1]", [2], ["1"]),
    ],
)
def test_a_value_of_another_kind_asks_even_without_a_schema(condition, harmless, disguised):
    run = calling({"type": "work", "approval": condition}, {"x": disguised}, {"x": harmless})
    assert run.asking == [ASK]


FORCE = {"properties": {"force": {"type": "boolean"}, "n": {"type": "integer"}}}


@pytest.mark.parametrize(
    ("schema", "arguments", "asks"),
    [
        (FORCE, {"force": False, "n": 1}, False),
        (FORCE, {}, False),
        (FORCE, {"force": False, "n": "1"}, True),
        (FORCE, {"FORCE": True}, True),
        (FORCE | {"required": True}, {"force": False}, True),
        ({"properties": {"force": {"default": True}}}, {}, True),
        ({"properties": {"force": {"default": True}}}, {"force": False}, False),
        ({"properties": {"to": {}, "force": {"$ref": "#/properties/to"}}}, {}, False),
    ],
)
def test_a_condition_asks_unless_the_tool_reads_the_arguments_as_it_does(schema, arguments, asks):
    tool = {"mcp": "far", "approval": "(arguments.force ?? false) == true", "params": {"to": "x"}}
    assert must_ask(Tool(0, tool, "", schema), arguments, Limits()) == asks


@pytest.mark.parametrize(("fields", "fails"), [({}, False), ({"retry": 0}, True)])
def test_a_turn_is_retried_unless_the_agent_says_otherwise(fields, fails):
    run = Driver.of(agent() | fields)
    run.finish("a/turn-0", reason="FAILED")
    assert (run.status() == "failed") == fails


def test_a_condition_that_gives_no_boolean_asks():
    assert calling({"type": "work", "approval": "arguments.risky"}, {"risky": 0}).asking


@pytest.mark.parametrize(
    "approval", [{"timeout": "1m"}, {"if": "arguments.n > 0", "timeout": "1m"}]
)
def test_a_question_that_times_out_is_no_approval(approval):
    run = calling({"type": "work", "approval": approval}, {"n": 1})
    run.wait(59)
    assert run.asking == [ASK]
    run.wait(2)
    assert "was not made: nobody answered" in told(run, "a/turn-1")[0]
    assert [launch.node_id for launch in run.launches] == ["a/turn-0", "a/turn-1"]


def test_the_form_sends_nothing_that_the_approver_did_not_enter():
    to = {"type": "object", "properties": {"iban": {"type": "string"}}}
    properties = {"amount": {"type": "number", "default": 5}, "to": to}
    tool = {"type": "work", "approval": True}
    tool["parameters"] = {"properties": properties, "required": ["amount"]}
    run = calling(tool, {"amount": 9})
    form = json.loads(run.state.nodes[ASK].approval.schema_json)
    assert form == {"properties": {"amount": {"type": "number"}, "to": {"type": "object"}}}
    run.answer(ASK, data={})
    assert sent(run, CALL) == {"amount": 9}


@pytest.mark.parametrize(
    "tools",
    [
        [{"type": "work", "approval": "arguments.n > 1"}],
        [{"type": "work", "approval": {}}],
        {"$literal": [{"type": "work", "approval": True}]},
        [{"$literal": {"type": "work", "approval": True}}],
        [{"type": "agent", "params": {"tools": [{"type": "work", "approval": True}]}}],
    ],
)
def test_a_fork_can_change_the_settings_but_not_the_tools_that_ask(tools):
    run = Driver.of(agent(tools=tools))
    with pytest.raises(InvalidRequestError, match="cannot change"):
        run.fork(params={"a": {"tools": ["work"]}})
    assert sent(run.fork(params={"a": {"effort": "low"}}), "a/turn-0")["effort"] == "low"


def test_parameters_without_properties_are_refused():
    (fault,) = faults(agent({"type": "work", "parameters": {"x": {"type": "string"}}}))
    assert fault.hint == "put the arguments under properties"


def test_parameters_with_branches_take_what_the_branches_name():
    branches = [{"properties": {name: {}}, "required": [name]} for name in ("id", "url")]
    run = calling({"type": "work", "parameters": {"anyOf": branches}}, {"id": 1}, {"id": 1, "x": 2})
    assert [*run.running] == [CALL]


@pytest.mark.parametrize(
    ("options", "field", "words"),
    [
        ({"retry": -1}, "retry", "invalid retry"),
        ({"retry": {"cout": 1}}, "retry.cout", 'did you mean "count"'),
        ({"timeout": 30}, "timeout", "30 seconds or 30 milliseconds"),
        ({"timeout": "1s", "timeout_ms": 5}, "timeout_ms", "the same limit"),
        ({"rate": {}}, "rate.per_second", "needs per_second"),
        ({"concurrency": {"limit": 0}}, "concurrency.limit", "invalid limit"),
        ({"concurrency": {"limit": "${{ run.id }}"}}, "concurrency.limit", "templates are only"),
        ({"type": "value", "cache": {}}, "cache", "cannot be cached"),
        ({"approval": "yes"}, "approval", "yes"),
        ({"approval": "arguments.y ?? false", "parameters": FORCE}, "approval", 'no argument "y"'),
        ({"approval": ""}, "approval", "column"),
        ({"approval": "input.careful"}, "approval", "not available here"),
        ({"approval": "${{ run.id == 'a' }}"}, "approval", "templates are only"),
        ({"approval": {"timeout": 30}}, "approval.timeout", "30 seconds"),
        ({"approval": {"when": "true"}}, "approval", "when"),
    ],
)
def test_bad_options_are_refused_at_submit(options, field, words):
    (fault,) = faults(agent({"type": "work", **options}))
    assert fault.field == f"nodes[0].params.tools[0].{field}"
    assert words in fault.message
