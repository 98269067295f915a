import json
import random

from dagwire_server.core import commands
from tests.core.simulator import Simulator
from tests.graphs import graph, node


def test_a_launch_keeps_its_inputs_although_a_retry_overtakes_it():
    simulator = Simulator(
        graph(node("a", "pure", {"n": 1}), node("b", "work", depends_on="a")), random
    )
    cancel, retry = commands.CancelRun(force=True), commands.Retry(("a",))
    for command in (
        commands.Advance(),
        commands.StartReady(["b"]),
        cancel,
        commands.Advance(),
        retry,
    ):
        simulator.machine.handle(command, simulator.now)
    simulator.commit()
    assert json.loads(simulator.launches[0].inputs()["a"][0]) == {"n": 1}
