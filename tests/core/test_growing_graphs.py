"""Random graphs again, now inside fan-outs, loops and each other."""

from random import Random

import pytest

from dagwire_server.core.commands import Advance, EndWait
from dagwire_server.core.records import Answer
from dagwire_server.core.transitions import SETTLED
from tests.core.model import random_graph
from tests.core.simulator import Simulator, fields_of, fold
from tests.stream_checker import check_stream


def nested_graph(random, depth=0):
    graph = random_graph(random)
    graph["nodes"] = sorted(graph["nodes"], key=lambda node: node["id"])[:4]
    kept = {node["id"] for node in graph["nodes"]}
    graph["edges"] = [edge for edge in graph["edges"] if edge["target"] in kept]
    for node in graph["nodes"]:
        if depth < 2 and random.random() < 0.3:
            node |= {"type": "graph", "retry": 0, "timeout": random.choice([0, 0, 80])}
            node["params"] = {"graph": nested_graph(random, depth + 1)}
        if random.random() < 0.3:
            node |= {"for_each": [0] * random.randint(0, 3), "max_parallel": random.randint(0, 2)}
        if random.random() < 0.2:
            node |= {"until": f"iteration == {random.randint(0, 2)}", "max_iterations": 2}
    if not depth and random.random() < 0.2:
        graph["budget"] = {"nodes": random.randint(0, 12)}
    return graph


@pytest.mark.usefixtures("forgetful")
def test_nested_runs_end_whole_from_checkpoints_and_with_no_output_in_memory():
    for seed in range(100):
        random = Random(seed)
        simulator = Simulator(graph := nested_graph(random), random)
        simulator.run(0.05)
        check_stream(graph, simulator.log)


@pytest.mark.parametrize("mishaps", [0, 0.02, 0.1])
def test_nested_runs_end_whole_whatever_happens(mishaps):
    for seed in range(400):
        random = Random(seed)
        simulator = Simulator(graph := nested_graph(random), random)
        try:
            simulator.run(mishaps)
            check_stream(graph, simulator.log)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        state = simulator.machine.state
        assert fields_of(fold(simulator.spec, simulator.log)) == fields_of(state)
        assert all(node.status in SETTLED for node in state.nodes.values())
        assert not (state.active or any(state.waiting.values()))


def calm(graph):
    """Without whatever makes the outcome depend on timing or on the number of attempts."""
    graph |= {"fail_fast": False, "deadline": 0, "budget": None}
    for node in graph["nodes"]:
        node |= {"timeout": 0, "idempotent": True}
        if node["type"] == "graph":
            calm(node["params"]["graph"])
        elif node["params"]["failures"]:
            node["params"]["failures"] = 10**6
    return graph


def endings(simulator, prefix=""):
    nodes = simulator.machine.state.nodes.items()
    return {
        name.removeprefix(prefix): (node.status, node.output)
        for name, node in nodes
        if name.startswith(prefix)
    }


def test_a_nested_run_ends_the_same_from_every_prefix_of_its_log():
    for seed in range(40):
        graph = calm(nested_graph(Random(seed)))
        whole = Simulator(graph, Random(seed))
        whole.run()
        for length in range(0, len(whole.log), 1 + len(whole.log) // 40):
            resumed = Simulator(graph, Random(length), whole.log[:length])
            resumed.run()
            check_stream(graph, resumed.log)
            assert endings(resumed) == endings(whole), f"seed {seed}, after {length} events"


def test_a_graph_does_the_same_as_a_sub_graph_as_it_does_as_a_run():
    for seed in range(200):
        graph = calm(random_graph(Random(seed)))
        wrapped = {"nodes": [{"id": "sub", "type": "graph", "params": {"graph": graph}}]}
        alone, inside = Simulator(graph, Random(seed)), Simulator(wrapped, Random(seed))
        alone.run()
        inside.run()
        assert endings(inside, "sub/") == endings(alone), f"seed {seed}"
        assert inside.machine.state.status == alone.machine.state.status


def test_a_late_answer_inside_a_parent_that_has_run_out_of_time_starts_nothing():
    ask = {"id": "ask", "type": "human", "params": {"prompt": "?"}}
    body = {"nodes": [ask, {"id": "act", "type": "pure", "depends_on": "ask"}]}
    graph = {"nodes": [{"id": "g", "type": "graph", "timeout": 5, "params": {"graph": body}}]}
    simulator = Simulator(graph, Random(0))
    simulator.machine.handle(Advance(), 1000)
    simulator.commit()
    simulator.crash()
    simulator.machine.handle(EndWait("g/ask", Answer(approved=True)), 9000)
    simulator.machine.handle(Advance(), 9000)
    state = simulator.machine.state
    assert (state.error.reason, state.nodes["g/act"].attempts) == ("TIMEOUT", 0)
