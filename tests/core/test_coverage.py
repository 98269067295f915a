"""What an approval covers, and what a fork repeats, case by case."""

import json

import pytest

from dagwire.execution.reports import ErrorKind
from dagwire_server.base.errors import WrongStateError
from dagwire_server.core.commands import CancelNode, CancelRun
from dagwire_server.core.questions import Questions
from tests.core.driver import Driver, human, sub_graph, value, work


def payment(*others, ask=None, prepare=None, **fields):
    return Driver.of(
        ask or human(),
        work("prepare", depends_on="ask", **(prepare or {})),
        work("pay", {"amount": "${{ nodes.prepare.output }}"}),
        *others,
        **fields,
    )


def approved_and_prepared(*others, **fields):
    run = payment(*others, **fields)
    run.answer()
    run.finish("prepare", 250)
    return run


def test_an_output_goes_only_to_a_node_whose_edges_were_taken():
    run = payment(work("no"), edges=[{"source": "ask", "target": "no", "on": "rejected"}])
    run.send(CancelNode("prepare"))
    run.answer(approved=False)
    run.finish("no")
    with pytest.raises(WrongStateError, match="would not have run"):
        run.retry(outputs={"prepare": 1})


@pytest.mark.parametrize("approved", [True, False])
def test_cancelling_a_node_that_may_fail_does_not_lead_round_a_question(approved):
    run = payment(prepare={"allow_failure": True})
    run.send(CancelNode("prepare"))
    run.answer(approved=approved)
    assert run.status("pay") == ("running" if approved else "skipped")


@pytest.mark.parametrize("approved", [True, False])
def test_a_supplied_output_counts_only_after_a_new_approval(approved):
    run = payment()
    run.answer()
    run.finish("prepare", reason="BROKEN")
    run.retry(outputs={"prepare": 999999})
    run.restart()
    assert (run.status(), run.status("pay")) == ("waiting", "pending")
    run.answer(approved=approved)
    assert run.status("pay") == ("running" if approved else "skipped")


def test_an_output_that_needs_a_new_approval_repeats_no_side_effect():
    run = approved_and_prepared(work("notify", depends_on="pay"))
    run.finish("pay", reason="BROKEN")
    run.retry(outputs={"pay": 1})
    assert not run.running
    run.answer()
    assert [*run.running] == ["notify"]


def test_completed_work_runs_again_only_after_a_new_answer():
    run = approved_and_prepared()
    run.finish("pay")
    assert run.fork().status() == "completed"
    assert run.fork("pay").status() == "waiting"
    run.retry("pay")
    assert run.status() == "waiting"


@pytest.mark.parametrize("named", [(), ("pay",)])
def test_the_same_failed_work_keeps_its_approval_but_only_in_its_own_run(named):
    run = approved_and_prepared(
        work("report", {"status": "${{ nodes.pay.status }}"}, join="always"),
        work("send", depends_on="report"),
    )
    for node_id, reason in ("pay", "BROKEN"), ("report", ""), ("send", ""):
        run.finish(node_id, reason=reason)
    assert run.fork().status() == "waiting"
    run.retry(*named)
    assert run.status("pay") == "running"


def paid(last, **fields):
    run = Driver.of(human(), work("pay", depends_on="ask"), last | {"depends_on": "pay"}, **fields)
    run.answer()
    run.finish("pay", 250)
    return run


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("first", ["retry", "fork"])
@pytest.mark.parametrize("then", ["retry", "fork"])
def test_a_new_approval_covers_only_the_work_that_runs_again(first, then, restarts):
    run = paid(work("report", {"paid": "${{ nodes.pay.output }}"}))
    run.finish("report")
    run = getattr(run, first)("report") or run
    if restarts:
        run.restart()
    assert (run.status(), run.status("report")) == ("waiting", "pending")
    run.answer(approved=False)
    assert (run.status(), run.status("report")) == ("failed", "skipped")
    run = getattr(run, then)() or run
    assert not run.running
    run.answer()
    assert [*run.running] == ["report"]
    assert json.loads(run.launches[-1].params_json) == {"paid": 250}
    run.finish("report")
    run.retry("pay")
    run.answer()
    assert [*run.running] == ["pay"]


def test_a_fork_that_mends_a_later_node_does_not_pay_twice():
    run = paid(work("mail"))
    run.finish("mail", reason="BROKEN")
    fork = run.fork(params={"mail": {"to": "ada"}})
    fork.answer()
    assert [launch.node_id for launch in fork.launches] == ["mail"]


@pytest.mark.parametrize(
    ("pay", "report"),
    [
        ({"params": {"to": "${{ nodes.ask.output.data }}"}}, {"depends_on": "pay"}),
        ({"for_each": "${{ [nodes.ask.output.by] }}"}, {"depends_on": "pay"}),
        ({}, {"if": "nodes.pay.status == 'completed'"}),
    ],
)
def test_a_side_effect_that_cannot_be_kept_is_repeated_only_if_named(pay, report):
    run = Driver.of(human(), work("pay", depends_on="ask") | pay, work("report") | report)
    run.answer()
    run.finish(*run.running)
    run.finish("report")
    for redo in run.retry, run.fork, run.fork().retry, run.fork().fork:
        with pytest.raises(WrongStateError, match=r'"pay.*" would then run a second .* as "ask"'):
            redo("report")
    run.retry("ask")
    assert run.status() == "waiting"


def test_redoing_only_pure_nodes_needs_no_approval():
    run = paid(value("report"))
    assert run.fork(params={"report": {"new": 1}}).status() == "completed"
    run.retry("report")
    assert (run.status(), len(run.launches)) == ("completed", 1)


def test_the_refusal_of_an_output_for_a_child_mentions_the_approval():
    run = Driver.of(human(), work("each", for_each=[1], depends_on="ask"))
    run.answer()
    run.finish("each/0", reason="BROKEN")
    with pytest.raises(WrongStateError, match="needs a new approval"):
        run.retry(outputs={"each/0": 1})


def test_an_extension_needs_a_question_for_work_but_not_for_pure_nodes():
    run = paid(value("first"), open=True)
    read, more = value("read", {"x": "${{ nodes.pay.output }}"}), work("more", depends_on="read")
    with pytest.raises(WrongStateError, match='"more" would follow "ask"'):
        run.extend(read, more)
    run.extend(read)
    assert run.status("read") == "completed"
    with pytest.raises(WrongStateError, match='"more" would follow "ask"'):
        run.extend(more)


def test_extending_a_chain_behind_an_automatic_approval_walks_it_once(monkeypatch):
    run, asked = Driver.of(human("n0", {"auto_approve": True}), open=True), []
    monkeypatch.setattr(Questions, "holds_approval", lambda _, node: asked.append(node.id))
    for number in range(5):
        run.extend(work(f"n{number + 1}", depends_on=f"n{number}"))
    assert asked == ["n0"]


def test_an_automatic_approval_does_not_make_earlier_work_run_again():
    run = payment(ask=human(params={"auto_approve": True}))
    run.finish("prepare")
    run.finish("pay")
    assert [*run.fork("pay").running] == ["pay"]
    run.retry("pay")
    assert [*run.running] == ["pay"]


@pytest.mark.parametrize("source", ["ask", "prepare"])
def test_an_extension_needs_a_question_of_its_own(source):
    run = approved_and_prepared(open=True)
    with pytest.raises(WrongStateError, match="send a new human node"):
        run.extend(work("more", depends_on=source))
    run.extend(human("again", depends_on=source), work("more", depends_on="again"), work("apart"))
    assert (run.status("again"), run.status("apart")) == ("waiting", "running")


@pytest.mark.parametrize(
    "ask",
    [
        sub_graph("ask", human(timeout="1m"), allow_failure=True),
        sub_graph("ask", human(), allow_failure=True, timeout="1m"),
        sub_graph("ask", sub_graph("in", human(timeout="1m")), allow_failure=True),
        sub_graph("ask", human(timeout="1m"), allow_failure=True, for_each=[1]),
        sub_graph("ask", work("a", "${{ input.x }}"), human(depends_on="a"), allow_failure=True),
    ],
)
def test_an_unanswered_question_excuses_nothing(ask):
    run = payment(ask=ask)
    run.wait(61)
    assert (run.status(), run.launches) == ("failed", [])


def test_a_failure_after_the_answer_is_excused():
    run = payment(ask=sub_graph("ask", human(), work("log", depends_on="ask"), allow_failure=True))
    run.answer("ask/ask")
    run.finish("ask/log", reason="BROKEN")
    run.finish("prepare")
    run.finish("pay")
    fork = run.fork()
    fork.restart()
    assert (run.status(), fork.status()) == ("completed", "completed")


def test_an_edge_can_still_lead_on_from_an_unanswered_question():
    ask = sub_graph("ask", human(timeout="1m"), allow_failure=True)
    edges = [{"source": "ask", "target": "escalate", "on": "failed"}]
    run = payment(work("escalate"), work("read", "${{ nodes.ask.output }}"), ask=ask, edges=edges)
    run.wait(61)
    run.finish("escalate")
    assert (run.status(), len(run.launches)) == ("completed", 1)
    assert run.state.nodes["ask"].error.kind == ErrorKind.UNANSWERED


@pytest.mark.parametrize("reason", ["REJECTED", "MAX_ITERATIONS"])
def test_a_reason_that_a_handler_chose_steers_nothing(reason):
    run = Driver.of(work("a"), work("b"), edges=[{"source": "a", "target": "b", "on": "rejected"}])
    run.finish("a", reason=reason)
    assert (run.status(), run.status("b")) == ("failed", "skipped")
    run.retry()
    assert run.status("a") == "running"


@pytest.mark.parametrize("repeat", [{"for_each": [1]}, {"until": "true"}])
@pytest.mark.parametrize(
    ("text", "reused"),
    [
        ("input.txt", True),
        ("${{ run.id != 'input.new' }}/input.txt", True),
        ("${{ input.same }}", True),
        ("${{ input.same }} ${{ input.new }}", False),
        ("${{ input['new'] }}", False),
        ("${{ input }}", False),
    ],
)
def test_a_fork_reuses_a_parent_that_reads_nothing_new(repeat, text, reused):
    run = Driver.of(work("a", {"path": text}, **repeat), input={"same": 1, "new": 1})
    run.finish("a/0")
    assert run.fork(new=2).status() == ("completed" if reused else "running")


def test_a_fork_repeats_a_side_effect_only_if_it_is_named():
    run = Driver.of(work("each", for_each=[1, 2]), work("read", idempotent=True))
    with pytest.raises(WrongStateError, match='"each/0" is still running'):
        run.fork()
    run.finish("each/0")
    run.send(CancelRun())
    with pytest.raises(WrongStateError, match='"each/0" has run'):
        run.fork()
    assert {*run.fork("each").running} == {"each/0", "each/1", "read"}


def refund_agent():
    parameters = {"properties": {"amount": {"maximum": 500}, "why": {}}, "required": ["amount"]}
    tool = {"type": "work", "approval": True, "parameters": parameters, "params": {"to": "main"}}
    run = Driver.of({"id": "a", "type": "agent", "params": {"prompt": "Go.", "tools": [tool]}})
    call = {"id": "c", "name": "work", "arguments": {"amount": 120, "why": "late"}}
    run.finish("a/turn-0", {"text": "", "tool_calls": [call]})
    return run


def test_an_approvers_edit_is_used_and_told_to_the_model():
    run = refund_agent()
    run.restart()
    run.answer("a/turn-0-call-0-approval", data={"amount": 50})
    assert json.loads(run.launches[-1].params_json) == {"amount": 50, "why": "late", "to": "main"}
    run.finish("a/turn-0-call-0", "sent")
    told = json.loads(run.launches[-1].params_json)["messages"][-1]["content"]
    assert told == 'The approver changed these arguments before the call: {"amount":50}\nsent'
