"""What a request tells the person, and what is checked as they answer."""

import pytest

from dagwire_server.base.errors import InvalidRequestError, NotPermittedError
from tests.core.driver import Driver, human, sub_graph, work
from tests.core.test_coverage import payment, refund_agent


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ({"amount": 501}, "greater than the maximum of 500"),
        ({"to": "mine"}, "cannot be set: to"),
        ({"other": 1}, "'other' was unexpected"),
        ([50], "not a JSON object"),
    ],
)
def test_an_approvers_edit_is_checked_like_the_models_arguments(data, words):
    run = refund_agent()
    with pytest.raises(InvalidRequestError, match=words):
        run.answer("a/turn-0-call-0-approval", data=data)
    assert run.status() == "waiting"


def test_the_person_is_shown_an_output_that_a_retry_supplied():
    run = payment()
    run.answer()
    run.finish("prepare", reason="BROKEN")
    run.retry(outputs={"prepare": 999999})
    assert '"prepare" this output instead of running it: 999999' in run.prompts["ask"]


@pytest.mark.parametrize(
    ("ask", "params"),
    [
        (human(), {"auto_approve": True}),
        (human(params={"approvers": ["ada"]}), {"approvers": ["eve"]}),
        (human(params={"not_submitter": True}), {"not_submitter": False}),
        (sub_graph("ask", human()), {"graph": {"nodes": [work("ask")]}}),
    ],
)
def test_a_fork_cannot_change_a_question(ask, params):
    run = payment(ask=ask)
    run.answer(*run.asking, approved=False)
    with pytest.raises(InvalidRequestError, match='of "ask", which asks for an approval'):
        run.fork(params={"ask": params})


def test_a_fork_cannot_take_work_out_from_behind_a_question():
    run = payment()
    run.answer(approved=False)
    with pytest.raises(InvalidRequestError, match='"pay" would no longer need the approval'):
        run.fork(params={"pay": {"amount": 9}})


def test_the_person_is_told_what_forks_have_changed():
    first = payment(input={"to": "ada", "same": 1}).fork(params={"pay": {"fee": 9}}, to="eve")
    assert first.fork(run_id="second").prompts["ask"].splitlines()[2:] == [
        "This run is a fork of fork",
        "Forking changed the params of: pay",
        "Forking changed the input: to",
    ]


def test_whoever_extends_a_run_after_the_question_may_not_answer():
    run = Driver.of(human(params={"not_submitter": True}), open=True)
    run.extend(work("more"), author="ada")
    with pytest.raises(NotPermittedError, match="another must answer"):
        run.answer(by="ada")
    run.answer(by="grace")


def test_whoever_has_work_run_again_may_not_approve_that():
    run = Driver.of(human(params={"not_submitter": True}), work("pay", depends_on="ask"))
    run.answer(by="ada")
    run.finish("pay")
    run.retry("pay", author="ada")
    with pytest.raises(NotPermittedError, match="another must answer"):
        run.answer(by="ada")
