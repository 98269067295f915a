"""The campaign's checks pass a real run, and each fails once its evidence is falsified."""

import copy

import pytest

from faults import audit
from faults.effects import Mark
from faults.load import Load
from faults.shapes import KEY_LIMIT, Shape
from tests.graphs import graph, node
from tests.stored import stored_runs

NAME = "heavy-0"


@pytest.fixture
async def evidence(server, client):
    load = Load([client], seed=0)
    shape = Shape(
        graph(node("a", "fail", {"times": 1}, retry={"count": 1, "delay": "1ms"}), output=1), 1
    )
    run_id = (await load.see_through(client, NAME, shape)).run_id
    marks = [Mark(begins, (run_id, "a", n), 2, True) for n in (1, 2) for begins in (True, False)]
    return audit.Evidence({run_id: stored_runs(server.store)[run_id]}, load.witnesses, marks, 1)


def _events(evidence):
    return evidence.runs[evidence.witnesses[NAME].run_id][1]


def _crowd_the_key(evidence):
    evidence.marks[:] = [Mark(True, ("r", "a", n), 0, True) for n in range(KEY_LIMIT + 1)]


def _allow_one_attempt(evidence):
    evidence.marks[:] = [mark._replace(allowed=1) for mark in evidence.marks]


FALSIFIED = [
    (audit.lost, lambda e: e.runs.clear()),
    (audit.lost, lambda e: _events(e).pop()),
    (audit.lost, lambda e: e.witnesses[NAME].approval_ids.append("1")),
    (audit.run_too_often, lambda e: e.runs.update(twin=[*e.runs.values()].pop())),
    (audit.run_too_often, lambda e: setattr(e.witnesses[NAME], "was_refused", True)),
    (audit.run_too_often, lambda e: e.marks.append(e.marks[0])),
    (audit.run_too_often, lambda e: e.marks.append(Mark(True, ("r", "a", 1), 0, False))),
    (audit.run_too_often, _allow_one_attempt),
    (audit.over_a_limit, _crowd_the_key),
    (audit.over_a_limit, lambda e: setattr(e, "most_unfinished", 0)),
    (audit.hung, lambda e: setattr(e.witnesses[NAME], "has_ended", False)),
    (audit.wrong_results, lambda e: setattr(_events(e)[-1].workflow_completed, "output_json", "2")),
    (audit.wrong_results, lambda e: _events(e)[-1].workflow_failed.SetInParent()),
    (audit.bad_streams, lambda e: _events(e).pop(1)),
]


def test_each_check_passes_the_truth_and_fails_a_falsehood(evidence):
    assert not [found for check in audit.CHECKS for found in check(evidence)]
    assert {check for check, _ in FALSIFIED} == {*audit.CHECKS}
    for number, (check, falsify) in enumerate(FALSIFIED):
        falsify(false := copy.deepcopy(evidence))
        assert [*check(false)], f"{check.__name__} passed falsehood {number}"
