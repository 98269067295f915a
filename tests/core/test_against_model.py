from random import Random

import pytest

from dagwire_server.base.errors import WrongStateError
from dagwire_server.core.commands import Advance, EndWait
from dagwire_server.core.records import Answer
from dagwire_server.core.transitions import IllegalTransitionError
from tests.core.model import check_rounds, random_graph
from tests.core.simulator import Simulator, fields_of, fold
from tests.stream_checker import check_stream


def simulate(seed, mishaps):
    random = Random(seed)
    graph = random_graph(random)
    simulator = Simulator(graph, random)
    simulator.run(mishaps)
    return graph, simulator


@pytest.mark.parametrize("mishaps", [0, 0.03, 0.2])
def test_random_runs_follow_the_reference_model(mishaps):
    for seed in range(1000):
        graph, simulator = simulate(seed, mishaps)
        try:
            check_stream(graph, simulator.log)
            check_rounds(graph, simulator.log, simulator.retried_from)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        tokens = [(launch.node_id, launch.attempt) for launch in simulator.launches]
        assert len(set(tokens)) == len(tokens)
        assert fields_of(fold(simulator.spec, simulator.log)) == fields_of(simulator.machine.state)


@pytest.mark.usefixtures("forgetful")
def test_random_runs_do_the_same_from_checkpoints_and_with_no_output_in_memory():
    loads = partial_plans = 0
    for seed in range(200):
        graph, simulator = simulate(seed, mishaps=0.15)
        check_stream(graph, simulator.log)
        check_rounds(graph, simulator.log, simulator.retried_from)
        loads += simulator.load_count
        partial_plans += simulator.partial_count
    assert min(loads, partial_plans) > 20


def test_a_run_ends_correctly_from_every_prefix_of_its_log():
    for seed in range(120):
        graph, whole = simulate(seed, mishaps=0.05)
        for length in range(len(whole.log) + 1):
            # A retry and its resets are one command's events, which a commit never parts.
            if any(event.HasField("node_reset") for event in whole.log[length : length + 1]):
                continue
            resumed = Simulator(graph, Random(length), whole.log[:length])
            resumed.run()
            check_stream(graph, resumed.log)
            check_rounds(graph, resumed.log, whole.retried_from)


def test_a_log_with_a_gap_or_an_illegal_step_is_refused():
    simulator = Simulator(
        {"nodes": [{"id": "a", "type": "pure", "params": {"flag": True}}]}, Random(0)
    )
    simulator.run()
    started, node_started, node_completed, _ = simulator.log
    with pytest.raises(IllegalTransitionError, match="no event 2"):
        fold(simulator.spec, [started, node_completed])
    node_completed.CopyFrom(node_started)
    node_completed.sequence += 1
    with pytest.raises(IllegalTransitionError, match="node_started cannot follow running"):
        fold(simulator.spec, [started, node_started, node_completed])


def test_an_answer_after_the_deadline_is_refused_although_no_timer_has_rung():
    graph = {"nodes": [{"id": "a", "type": "human", "params": {"prompt": "?"}}], "deadline": "5ms"}
    machine = Simulator(graph, Random(0)).machine
    machine.handle(Advance(), 1000)
    with pytest.raises(WrongStateError, match="deadline"):
        machine.handle(EndWait("a", Answer(approved=True)), 6000)
