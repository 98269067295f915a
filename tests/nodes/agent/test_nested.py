import pytest

from dagwire_server.base.errors import RefusedError
from dagwire_server.base.limits import GRAPH_DEPTH
from dagwire_server.core import commands
from tests.nodes.agent.driver import agent, calling, faults, reply, sent, told

INNER = "a/turn-0-call-0"


def helper(*tools, **params):
    return {"type": "agent", "name": "helper", "params": {"tools": [*tools], **params}}


def test_an_agent_as_a_tool_keeps_its_approvals_and_gives_only_its_answer():
    pay = {"type": "work", "approval": True, "params": {"from": "${{ input.account }}"}}
    tool = helper(pay, system="Serve ${{ input.account }}.")
    run = calling(tool, {"prompt": "Pay ${{ input.account }}."}, input={"account": "main"})
    first = sent(run, f"{INNER}/turn-0")
    assert first["system"] == "Serve main."
    assert first["messages"] == [{"role": "user", "content": "Pay ${{ input.account }}."}]
    reply(run, f"{INNER}/turn-0", ("work", {"n": 1}))
    run.restart()
    run.answer(f"{INNER}/turn-0-call-0-approval")
    assert sent(run, f"{INNER}/turn-0-call-0") == {"n": 1, "from": "main"}
    run.finish(f"{INNER}/turn-0-call-0", "paid")
    reply(run, f"{INNER}/turn-1", text="It is paid.")
    assert told(run, "a/turn-1") == ["It is paid."]


def test_a_model_cannot_give_its_helper_tools():
    run = calling(helper(), {"prompt": "Go.", "tools": ["work"]})
    assert "'tools' was unexpected" in told(run, "a/turn-1")[0]
    run = calling(helper() | {"parameters": {"properties": {"tools": {}}}}, {"tools": ["work"]})
    turn = sent(run, f"{INNER}/turn-0")
    assert "tools" not in turn
    assert turn["messages"][0]["content"] == '{"tools":["work"]}'


def test_a_helpers_failure_goes_back_to_the_model():
    run = calling(helper("work", max_turns=1), {"prompt": "Go."})
    reply(run, f"{INNER}/turn-0", ("work", {}))
    assert told(run, "a/turn-1")[0].startswith("MAX_ITERATIONS")


def test_a_helper_spends_the_runs_budget():
    run = calling(helper("work"), {"prompt": "Go."}, budget={"nodes": 4})
    reply(run, f"{INNER}/turn-0", ("work", {}))
    assert (run.status(), run.running) == ("failed", {})


def test_a_retry_goes_on_inside_a_helper_and_cannot_supply_its_answer():
    run = calling(helper({"type": "work", "approval": True}), {"prompt": "Go."})
    reply(run, f"{INNER}/turn-0", ("work", {}))
    run.send(commands.CancelRun())
    with pytest.raises(RefusedError):
        run.retry(outputs={INNER: {"text": "Paid."}})
    run.retry()
    assert (run.asking, run.running) == ([f"{INNER}/turn-0-call-0-approval"], {})


def nested(depth):
    return helper(nested(depth - 1)) if depth > 1 else helper()


@pytest.mark.parametrize(
    ("tool", "reason"),
    [
        (helper("absent"), "UNKNOWN_TYPE"),
        (helper(prompt="Fixed."), "INVALID_PARAMS"),
        (helper(temprature=1), "INVALID_PARAMS"),
        (helper(tools=7), "INVALID_PARAMS"),
        (helper(tools="${{ run.id }}"), "NOT_ALLOWED"),
        (helper({"type": "work", "approval": "${{ run.id }}"}), "NOT_ALLOWED"),
        (helper() | {"cache": {}}, "NOT_ALLOWED"),
    ],
)
def test_a_helper_is_checked_at_submit(tool, reason):
    assert [fault.reason for fault in faults(agent(tool))] == [reason]


def test_agents_nest_only_so_deep():
    assert not faults(agent(nested(GRAPH_DEPTH - 1)))
    assert faults(agent(nested(GRAPH_DEPTH)))[0].reason == "LIMIT_EXCEEDED"


def test_a_helper_has_only_the_types_that_its_graph_was_granted():
    params = {"graph": {"nodes": [agent(helper("work"))]}, "allow_types": ["agent", "ai"]}
    (fault,) = faults({"id": "g", "type": "graph", "params": params})
    assert 'type "work" is not allowed' in fault.message
