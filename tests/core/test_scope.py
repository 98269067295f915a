"""What a run keeps of the queries that its nodes make."""

import json

from dagwire_server.base.limits import Limits
from dagwire_server.graph.compiler import Compiler
from tests.core.driver import COMPILER, Driver, value, work


def test_the_results_of_queries_on_a_large_value_do_not_pile_up(monkeypatch):
    limits = Limits(value_bytes=400_000)
    monkeypatch.setattr("tests.core.driver.COMPILER", Compiler(COMPILER.catalogue, (), limits))
    query = "${{ length(nodes.a.output[?@.id == 0 || @.id == %d].text) }}"
    readers = [value(f"r{number}", {"value": query % -number}) for number in range(1, 11)]
    run = Driver.of(work("a", for_each=[0, 1]), *readers, open=True)
    before = run.machine.size_bytes
    for number in range(2):
        run.finish(f"a/{number}", {"id": number, "text": "x" * 300_000})
    assert json.loads(run.state.nodes["r10"].output) == {"value": 1}
    assert 300_000 < run.machine.size_bytes - before < 4_000_000
