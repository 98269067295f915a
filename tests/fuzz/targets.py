"""What must hold for any input. Each function raises if it does not, so any fuzzer can drive it."""

import functools
import json
from pathlib import Path

from dagwire_server.base.limits import Limits
from dagwire_server.base.values import encode
from dagwire_server.expr import EvaluationError, compile_template
from dagwire_server.graph.compiler import Compiler
from dagwire_server.graph.faults import InvalidGraphError
from dagwire_server.nodes.policy import Policy
from dagwire_server.nodes.registry import build_registry
from tests.expr.scopes import ROOTS, Values

LIMITS = Limits(document_bytes=2**20, value_bytes=2**20)
DATA = {"a": [1, -2.5, "é\0", None, {"a": {"b": [True, 10**30]}}], "b": "[1]", "c": {}, "d": 1e308}


@functools.cache
def compiler():
    policy = Policy(workspace=Path(__file__).parent, allow_shell=True)
    return Compiler(build_registry(policy, LIMITS, []).catalogue, {"KEY"}, LIMITS)


def read_graph(source):
    """It is refused with faults that can be sent, or its stored spelling means the same again."""
    try:
        plan = compiler().compile(source)
    except InvalidGraphError as error:
        assert error.faults
        for fault in error.faults:
            assert fault.reason and fault.message.encode() and fault.hint.encode()
            fault.field.encode()
    else:
        stored = encode(plan.spec.graph)
        assert encode(compiler().lenient().compile(stored.decode()).spec.graph) == stored


def evaluate_template(text):
    """It is refused, fails or gives JSON."""
    template = compile_template(text, ROOTS, LIMITS)
    for error in template.errors:
        assert error.message.encode() and error.hint.encode()
    if not template.errors:
        try:
            value = template.render(Values(DATA, input=DATA, nodes={"a": {"output": DATA}}))
        except EvaluationError as error:
            assert str(error).encode()
        else:
            assert json.loads(encode(value)) == value
