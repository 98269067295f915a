import json

import pytest

from dagwire_server.base.limits import Limits
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.nodes.policy import Policy
from dagwire_server.nodes.registry import build_registry


@pytest.fixture(scope="session")
def catalogue(tmp_path_factory):
    policy = Policy(workspace=tmp_path_factory.mktemp("workspace"), allow_shell=True)
    return build_registry(policy, Limits(), []).catalogue


@pytest.fixture
def plan_of(catalogue):
    def compile_graph(graph, input_json="", **limits):
        source = json.dumps(graph) if isinstance(graph, dict) else graph
        return Compiler(catalogue, {"KEY"}, Limits(**limits)).compile(source, input_json)

    return compile_graph


@pytest.fixture
def faults_of(plan_of):
    def refuse(*arguments, **limits):
        with pytest.raises(InvalidGraphError) as refused:
            plan_of(*arguments, **limits)
        assert all(fault.reason and fault.message and fault.hint for fault in refused.value.faults)
        return refused.value.faults

    return refuse
