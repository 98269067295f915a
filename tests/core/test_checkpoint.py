"""A run that is loaded from a checkpoint has only a part of its plan."""

import json

from dagwire_server.core import commands
from dagwire_server.graph.spec import RunSpec
from tests.core.driver import COMPILER, Driver, human, value


def test_it_can_be_extended_with_a_new_template(forgetful):
    run = Driver.of(value("a"), value("b"), open=True)
    run.reload()
    added = [{"id": "g", "type": "graph", "params": {"template": "t"}}]
    graph = COMPILER.read_extension(json.dumps(added))
    run.send(commands.Extend(RunSpec(graph, {}, templates={"t": {"nodes": [value("x")]}})))
    assert run.status("g/x") == "completed"


def test_its_owner_may_plan_the_rest_before_it_ends(forgetful):
    run = Driver.of(value("a", {"value": 1}), human(), output="${{ nodes.a.output }}")
    run.reload()
    run.answer()
    machine = run.machine
    assert machine.wants_whole_plan and not machine.loads.begin()
    machine.complete_plan(machine.whole_plan())
    run.send(commands.Loaded({}))
    assert run.status() == "completed" and "1" in run.state.output
